extern "C" void *cuobj_server_create(const char *, unsigned short, unsigned) { return nullptr; }
