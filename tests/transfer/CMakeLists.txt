# Each C or C++ file here is a test that runs on both back ends.
rcgate_folder(transfer)
foreach(program ${programs})
  rcgate_transfer_test(${program} ${program})
endforeach()
