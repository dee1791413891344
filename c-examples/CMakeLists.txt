rcgate_folder(example)

# The examples check their own results, so they are tests too.
rcgate_transfer_test(example-roundtrip sh -c
  "RCGATE_DEVICES=\${TEST_SERVER_DEVICE:-soft} exec $<TARGET_FILE:example-roundtrip> $<TARGET_FILE:example-roundtrip>")
rcgate_transfer_test(example-epoll sh -c "exec $<TARGET_FILE:example-epoll> \${TEST_SERVER_DEVICE:-soft}")
foreach(name one-sided request-reply block-store)
  rcgate_transfer_test(example-${name} sh -c
    "exec $<TARGET_FILE:example-${name}> \${TEST_SERVER_DEVICE:-soft}")
endforeach()
