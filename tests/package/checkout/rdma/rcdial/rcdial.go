package rcdial

/*
#cgo LDFLAGS: -L${SRCDIR}/.. -l:librdialwrapper.a -lrdmacm -libverbs
void *rdial_alloc(unsigned long len);
*/
import "C"

func Works() bool { return C.rdial_alloc(1) != nil }
