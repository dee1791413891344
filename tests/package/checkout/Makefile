# A small stand-in for versitygw's checkout: the same names, link lines and kinds of rule.

VGWRDMA_WRAPPER_LIB=rdma/libcuobjwrapper.a
RCSERVER_LIB=rdma/librcserver.a
DIAL_LIB=rdma/librdialwrapper.a
VGWRDMA_RDMA_CGO_CFLAGS=-O2
VGWRDMA_RDMA_CGO_LDFLAGS=-L/usr/local/cuda/lib

.PHONY: vgwrdma rdmatest cleanall
vgwrdma: $(VGWRDMA_WRAPPER_LIB) $(RCSERVER_LIB) $(DIAL_LIB)
	CGO_ENABLED=1 CGO_CFLAGS="$(VGWRDMA_RDMA_CGO_CFLAGS)" CGO_LDFLAGS="$(VGWRDMA_RDMA_CGO_LDFLAGS)" \
		go build -buildvcs=false -o $@ ./cmd/vgwrdma

rdmatest: $(VGWRDMA_WRAPPER_LIB) $(RCSERVER_LIB) $(DIAL_LIB)
	go run -buildvcs=false ./cmd/vgwrdma

$(VGWRDMA_WRAPPER_LIB): cuwrapper/cuobj.o
	$(AR) rcs $@ $^

$(RCSERVER_LIB): cuwrapper/rc/server.o
	$(AR) rcs $@ $^

$(DIAL_LIB): cuwrapper/rdial.o
	$(AR) rcs $@ $^

.INTERMEDIATE: cuwrapper/cuobj.o cuwrapper/rc/server.o cuwrapper/rdial.o

cleanall:
	rm -f vgwrdma $(VGWRDMA_WRAPPER_LIB) $(RCSERVER_LIB) $(DIAL_LIB)
