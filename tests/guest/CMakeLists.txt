# Programs for the scripts here, which run only under scripts/softroce.
rcgate_folder(guest)
