package main

/*
#include "rc_server_abi.h"

extern void onLog(void *ctx, int level, char *msg, char *file, int line);
extern void onTerminal(void *ctx, char *id, int outcome, uint64_t bytes);
extern void onSnapshot(rc_session_snapshot *record, void *ctx);
*/
import "C"

import (
	"sync/atomic"
	"unsafe"
)

type ending struct {
	id      string
	outcome int
	bytes   uint64
}

type snapshot struct{ id, op, target string }

// A callback may come on one of the library's threads.
var (
	logLines  atomic.Int64
	endings   = make(chan ending, 8)
	snapshots = make(chan snapshot, 8)
)

func setCallbacks(server *C.rc_server) {
	C.rc_server_set_log_sink(server, (*[0]byte)(C.onLog), nil)
	C.rc_server_set_terminal_notify(server, (*[0]byte)(C.onTerminal), nil)
}

func takeSnapshot(server *C.rc_server) snapshot {
	check(C.rc_server_sessions_snapshot(server, (*[0]byte)(C.onSnapshot), nil))
	expect("sessions in the snapshot", len(snapshots), 1)
	return <-snapshots
}

//export onLog
func onLog(_ unsafe.Pointer, level C.int, msg, file *C.char, line C.int) {
	if level <= 2 && C.GoString(msg) != "" && C.GoString(file) != "" && line > 0 {
		logLines.Add(1)
	}
}

//export onTerminal
func onTerminal(_ unsafe.Pointer, id *C.char, outcome C.int, bytes C.uint64_t) {
	endings <- ending{C.GoString(id), int(outcome), uint64(bytes)}
}

//export onSnapshot
func onSnapshot(record *C.rc_session_snapshot, _ unsafe.Pointer) {
	target := C.GoStringN(&record.target[0], C.int(record.target_len))
	snapshots <- snapshot{C.GoString(&record.session_id[0]), C.GoString(&record.op[0]), target}
}
