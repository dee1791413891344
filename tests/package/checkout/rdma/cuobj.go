package rdma

/*
#cgo LDFLAGS: -L${SRCDIR} -l:libcuobjwrapper.a -L/usr/lib64 -lcuobjserver -lstdc++ -ldl
void *cuobj_server_create(const char *ip, unsigned short port, unsigned proto);
*/
import "C"

func Works() bool { return C.cuobj_server_create(C.CString("127.0.0.1"), 0, 1001) != nil }
