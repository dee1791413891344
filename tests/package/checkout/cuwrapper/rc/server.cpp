extern "C" int rc_device_opts_init(void *) { return 1; }
