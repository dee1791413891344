package rcserver

/*
#cgo CFLAGS: -I${SRCDIR}/../../cuwrapper/rc
#cgo LDFLAGS: -L${SRCDIR}/.. -l:librcserver.a -lstdc++ -ldl -lpthread
#include "rc_server_abi.h"
*/
import "C"

func Works() bool { return C.rc_device_opts_init(&C.rc_device_opts{}) == 0 }
