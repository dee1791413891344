package main

/*
#cgo LDFLAGS: -L${SRCDIR}/.. -l:libcuobjwrapper.a -lcuobjserver -l:librdialwrapper.a
#include "rc_server_abi.h"
#include "abis.h"
#include "offer.h"
*/
import "C"

import (
	"bytes"
	"math/rand"
	"unsafe"
)

// Fills staging, has send move it, and compares what the client has.
func getByToken(name string, staging unsafe.Pointer, region []byte, send func() C.long) {
	object := unsafe.Slice((*byte)(staging), size)
	rand.Read(object)
	expect(name+" count", send(), size)
	expect(name+" moved every byte", bytes.Equal(region, object), true)
}

func getOverDC(client *C.rc_client, region []byte) {
	offer := C.make_offer(client, C.RC_TOKEN_DC, C.RC_OP_GET, size)
	server := C.cuobj_server_create(C.CString("127.0.0.1"), 0, 1001)
	staging := C.cuobj_server_alloc_host_buffer(server, size)
	buffer := C.cuobj_server_register_buffer(server, staging, size)
	channel := C.cuobj_server_allocate_channel(server)
	getByToken("DC", staging, region, func() C.long {
		return C.cuobj_server_handle_get(server, nil, buffer, offer.addr, size, &offer.token[0], channel)
	})
	C.cuobj_server_deregister_buffer(server, buffer)
	C.cuobj_server_destroy(server)
}

func getOverV3(client *C.rc_client, region []byte) {
	offer := C.make_offer(client, C.RC_TOKEN_V3, C.RC_OP_GET, size)
	var conn *C.rdial_conn
	expect("dial", C.rdial_dial(&offer.ip[0], offer.port, 30000, &conn), 0)
	staging := C.rdial_alloc(size)
	getByToken("v3", staging, region, func() C.long {
		return C.rdial_write(conn, staging, offer.rkey, offer.addr, size, 30000)
	})
	C.rdial_free(staging)
	C.rdial_close(conn, 0)
}
