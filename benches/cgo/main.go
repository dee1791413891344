// A staged GET on the static archive, by a session and by a token, with each call made from Go and
// from C in turn.
package main

/*
#cgo CFLAGS: -D_GNU_SOURCE -I${SRCDIR}/../../include
#cgo LDFLAGS: -L${SRCDIR}/../../build/versitygw -l:librcserver.a -lstdc++ -ldl -lpthread
#include "../../tests/rig.h"
#include "../../tests/versitygw/offer.h"

// In C's memory, since cgo refuses a Go pointer inside a struct.
static rc_token_req *token_request(struct rig *rig, size_t size) {
    static struct offer offer;
    static rc_token_req request;
    offer = make_offer(rig->client, RC_TOKEN_DC, RC_OP_GET, size);
    request = (rc_token_req){sizeof request, {{0}}, RC_OP_GET, text(offer.token), text("127.0.0.1"), size};
    return &request;
}

static void get_by_token_from_c(struct rig *rig, rc_token_req *request, const uint8_t *object, int count) {
    for (int i = 0; i < count; i++) {
        rc_token_transfer *transfer;
        rc_window whole = {.len = request->size};
        OK(rc_token_open(rig->server, request, &transfer));
        OK(rc_token_borrow(transfer, whole.len, &whole.staged));
        memcpy(whole.staged, object, whole.len);
        OK(rc_token_finish(transfer, &whole, 1));
        rc_token_destroy(transfer);
    }
}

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

func getByTokenFromGo(rig *C.struct_rig, request *C.rc_token_req, object []byte) {
	var (
		transfer *C.rc_token_transfer
		staged   unsafe.Pointer
	)
	check(C.rc_token_open(rig.server, request, &transfer))
	check(C.rc_token_borrow(transfer, request.size, &staged))
	copy(unsafe.Slice((*byte)(staged), len(object)), object)
	check(C.rc_token_finish(transfer, &C.rc_window{len: request.size, staged: staged}, 1))
	C.rc_token_destroy(transfer)
}

// fromGo makes one GET, and fromC makes count of them.
func compare(figure string, count int, fromGo, fromC func()) {
	for round := 0; round < 9; round++ {
		start := time.Now()
		for i := 0; i < count; i++ {
			fromGo()
		}
		middle := time.Now()
		fromC()
		each := 1e6 / float64(count)
		fmt.Printf("row\t%s, from Go beside from C\tus\t%g\t%g\tless\t0\n", figure,
			middle.Sub(start).Seconds()*each, time.Since(middle).Seconds()*each)
	}
}

func main() {
	rig, flow := C.rig_open(C.roomy_opts(), largest), (*C.struct_flow)(C.malloc(C.sizeof_struct_flow))
	for _, load := range []struct{ size, count int }{{1, 1000}, {4097, 1000}, {largest - 1, 20}} {
		object := make([]byte, load.size)
		first, size, count := (*C.uint8_t)(&object[0]), C.size_t(load.size), C.int(load.count)
		compare(fmt.Sprintf("a session of %d bytes", size), load.count,
			func() { getFromGo(&rig, flow, object) },
			func() { C.get_from_c(&rig, first, size, count) })
		request := C.token_request(&rig, size)
		compare(fmt.Sprintf("a DC token of %d bytes", size), load.count,
			func() { getByTokenFromGo(&rig, request, object) },
			func() { C.get_by_token_from_c(&rig, request, first, count) })
	}
}
