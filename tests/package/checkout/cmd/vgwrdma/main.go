// Names the modules that work. Those in cuwrapper fail every call.
package main

import (
	"os"

	"example.com/versitygw/rdma"
	"example.com/versitygw/rdma/rcdial"
	"example.com/versitygw/rdma/rcserver"
)

func nameIf(works bool, module string) {
	if works {
		os.Stdout.WriteString(module + "\n")
	}
}

func main() {
	nameIf(rdma.Works(), "cuobjwrapper")
	nameIf(rcserver.Works(), "rcserver")
	nameIf(rcdial.Works(), "rdialwrapper")
}
