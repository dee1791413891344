extern "C" void *rdial_alloc(unsigned long) { return nullptr; }
