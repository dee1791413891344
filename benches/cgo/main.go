// A staged GET on the static archive, with each call made from Go and from C in turn.
package main

/*
#cgo CFLAGS: -D_GNU_SOURCE -I${SRCDIR}/../../include
#cgo LDFLAGS: -L${SRCDIR}/../../build/versitygw -l:librcserver.a -lstdc++ -ldl -lpthread
#include "../../tests/rig.h"

static void get_from_c(struct rig *rig, const uint8_t *object, size_t size, int count) {
    for (int i = 0; i < count; i++) {
        rc_ready_resp final;
        struct flow flow = flow_begin(rig, RC_OP_GET, 0, size);
        OK(rc_prepare(rig->server, &flow.request, &flow.reply));
        flow_publish(rig, &flow, object);
        flow_connect(&flow);
        OK(rc_ready_transfer(rig->server, &flow.ready, &final));
        OK(rc_finish_final(rig->server, id_of(&flow)));
        flow_finish(&flow, &final);
    }
}
*/
import "C"

import (
	"fmt"
	"log"
	"time"
	"unsafe"
)

const largest = 4 << 20

func check(status C.int) {
	if status != C.RC_OK {
		log.Panicf("status %d", status)
	}
}

// flow is in C's memory, since cgo refuses a Go pointer inside a struct.
func getFromGo(rig *C.struct_rig, flow *C.struct_flow, object []byte) {
	var (
		lease C.rc_staging_lease
		final C.rc_ready_resp
		none  C.rc_str_in
	)
	size := C.size_t(len(object))
	*flow = C.flow_begin(rig, C.RC_OP_GET, 0, size)
	check(C.rc_prepare(rig.server, &flow.request, &flow.reply))
	id := C.rc_str_in{ptr: &flow.reply.session_id[0], len: flow.reply.session_len}
	check(C.rc_borrow_staging(rig.server, id, &lease))
	copy(unsafe.Slice((*byte)(lease.buf), size), object)
	check(C.rc_finish_staging(rig.server, lease, 1, size, none, none))
	check(C.rc_finish_prepare(rig.server, id, 1))
	C.flow_connect(flow)
	check(C.rc_ready_transfer(rig.server, &flow.ready, &final))
	check(C.rc_finish_final(rig.server, id))
	C.flow_finish(flow, &final)
}

func microsecondsEach(count int, run func()) float64 {
	start := time.Now()
	run()
	return time.Since(start).Seconds() * 1e6 / float64(count)
}

func main() {
	rig, flow := C.rig_open(C.roomy_opts(), largest), (*C.struct_flow)(C.malloc(C.sizeof_struct_flow))
	for _, load := range []struct{ size, count int }{{1, 1000}, {4097, 1000}, {largest - 1, 20}} {
		object := make([]byte, load.size)
		for round := 0; round < 9; round++ {
			fromGo := microsecondsEach(load.count, func() {
				for i := 0; i < load.count; i++ {
					getFromGo(&rig, flow, object)
				}
			})
			fromC := microsecondsEach(load.count, func() {
				C.get_from_c(&rig, (*C.uint8_t)(&object[0]), C.size_t(load.size), C.int(load.count))
			})
			fmt.Printf("row\ta staged GET of %d bytes, from Go beside from C\tus\t%g\t%g\tless\t0\n",
				load.size, fromGo, fromC)
		}
	}
	C.rig_close(&rig)
}
