rcgate_folder(example)
