rcgate_folder(bench)
