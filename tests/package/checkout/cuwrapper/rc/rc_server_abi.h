typedef struct { unsigned long fields[10]; } rc_device_opts;
int rc_device_opts_init(rc_device_opts *opts);
