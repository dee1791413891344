rcgate_folder(example)

# The examples check their own results, so they are tests too.
rcgate_transfer_test(example-roundtrip sh -c
  "RCGATE_DEVICES=\${TEST_SERVER_DEVICE:-soft} exec $<TARGET_FILE:example-roundtrip> $<TARGET_FILE:example-roundtrip>")
rcgate_transfer_test(example-epoll sh -c "exec $<TARGET_FILE:example-epoll> \${TEST_SERVER_DEVICE:-soft}")
