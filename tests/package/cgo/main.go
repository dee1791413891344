// A gateway in Go that makes versitygw's calls in versitygw's order, with a client to drive it.
package main

/*
#cgo CFLAGS: -I${SRCDIR}/../../cuwrapper/rc
#cgo LDFLAGS: -L${SRCDIR}/.. -l:librcserver.a -lstdc++ -ldl -lpthread
#include <stdlib.h>
#include "rc_server_abi.h"
*/
import "C"

import (
	"bytes"
	"log"
	"math/rand"
	"runtime"
	"unsafe"
)

const (
	size   = 100_000
	target = "/bucket/object"
)

func check(status C.int) {
	if status != C.RC_OK {
		log.Panicf("status %d: %s", status, C.GoString(C.rc_last_error()))
	}
}

func expect[T comparable](what string, got, want T) {
	if got != want {
		log.Panicf("%s: %v, not %v", what, got, want)
	}
}

// The copy is in C's memory, since cgo refuses a Go pointer inside a struct.
func text(value string) C.rc_str_in {
	return C.rc_str_in{ptr: C.CString(value), len: C.uint32_t(len(value))}
}

// Moves the whole of the client's region to or from object.
func transfer(server *C.rc_server, client *C.rc_client, op C.uint8_t, name string, object []byte) {
	var (
		moving   *C.rc_client_transfer
		prepare  C.rc_prepare_req
		prepared C.rc_prepare_resp
		ready    C.rc_ready_req
		info     C.rc_session_info_resp
		final    C.rc_ready_resp
	)
	check(C.rc_client_begin(client, op, 0, size, &moving, &prepare))
	defer C.rc_client_transfer_destroy(moving)
	prepare.target = text(target)
	check(C.rc_prepare(server, &prepare, &prepared))
	sessionID := C.GoStringN(&prepared.session_id[0], C.int(prepared.session_len))
	id, etag := text(sessionID), text("etag")
	if op == C.RC_OP_GET {
		var lease C.rc_staging_lease
		check(C.rc_borrow_staging(server, id, &lease))
		copy(unsafe.Slice((*byte)(lease.buf), lease.capacity), object)
		handleOnly := C.rc_staging_lease{handle: lease.handle}
		check(C.rc_finish_staging(server, handleOnly, 1, size, etag, C.rc_str_in{}))
	}
	check(C.rc_finish_prepare(server, id, 1))
	expect("snapshot", takeSnapshot(server), snapshot{sessionID, name, target})

	check(C.rc_client_connect(moving, &prepared, &ready))
	check(C.rc_session_info(server, id, ready.principal, &info))
	expect("op", info.op, op)
	check(C.rc_ready_transfer(server, &ready, &final))
	if op == C.RC_OP_PUT {
		var view C.rc_put_view
		check(C.rc_get_put_data(server, id, &view))
		copy(object, unsafe.Slice((*byte)(view.buf), view.len))
		check(C.rc_finish_put(server, C.rc_put_view{handle: view.handle}, 1, etag, C.rc_str_in{}))
	} else {
		check(C.rc_finish_final(server, id))
	}
	check(C.rc_client_finish(moving, &final, nil, 30000))
	expect("terminal callback", <-endings, ending{sessionID, C.RC_READY_OK, size})
}

func newClient(memory unsafe.Pointer) (client *C.rc_client) {
	var (
		config *C.rc_config
		device *C.rc_device
		region *C.rc_region
	)
	check(C.rc_config_create(&config))
	check(C.rc_config_set(config, C.CString("devices"), C.CString("soft")))
	check(C.rc_device_create(config, &device))
	check(C.rc_region_create(device, memory, size, 0, &region))
	check(C.rc_client_create(device, region, &client))
	return client
}

func main() {
	runtime.LockOSThread() // rc_last_error belongs to a thread.
	opts := C.rc_device_opts{
		dev_name: C.CString("soft"), max_sessions: 8, max_user_sessions: 8, max_qps: 8,
		max_staging_bytes: 1 << 20, max_user_staging_bytes: 1 << 20, t_exec_ms: 30000,
	}
	var server *C.rc_server
	check(C.rc_server_init(&opts, &server))
	setCallbacks(server)
	memory := C.malloc(size)
	client, region := newClient(memory), unsafe.Slice((*byte)(memory), size)

	object := make([]byte, size)
	for _, step := range []struct {
		op     C.uint8_t
		name   string
		source []byte
	}{{C.RC_OP_PUT, "PUT", region}, {C.RC_OP_GET, "GET", object}} {
		rand.Read(step.source)
		transfer(server, client, step.op, step.name, object)
		expect(step.name+" moved every byte", bytes.Equal(region, object), true)
	}

	getOverDC(client, region)
	getOverV3(client, region)

	C.rc_cancel_all(server)
	C.rc_server_destroy(server)
	expect("the log sink was called", logLines.Load() > 0, true)
}
