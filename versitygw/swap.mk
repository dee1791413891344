# Placed by rcgate's swap script; `rcgate/swap --undo .` removes it.
#
# make reads this in place of the Makefile. It is that Makefile, but vgwrdma and rdmatest link
# the archives in rcgate/, and versitygw's own modules are not built.

# The script checks the tree at each run, since the Makefile may have changed since the swap.
rcgate_modules := $(shell bash rcgate/swap --modules .)
ifeq ($(rcgate_modules),)
$(error rcgate is incomplete or no longer fits this tree: swap again, or run `rcgate/swap --undo .`)
endif
$(foreach module,$(rcgate_modules),$(eval override $(module) :=))

include Makefile

# These come before the folders in the #cgo lines, and before NVIDIA's. Go's cache watches neither
# an archive nor a header, but it does watch the flags. The shell supplies the path, so that it does
# not expand what is in it.
rcgate_sum := $(firstword $(shell cat rcgate/*.a rcgate/*.h | cksum))
override VGWRDMA_RDMA_CGO_CFLAGS := '-I$$PWD/rcgate' -DRCGATE_SUM=$(rcgate_sum) $(VGWRDMA_RDMA_CGO_CFLAGS)
override VGWRDMA_RDMA_CGO_LDFLAGS := '-L$$PWD/rcgate' $(VGWRDMA_RDMA_CGO_LDFLAGS)

# Its recipe gives go no flags, and would link whatever is left in rdma/.
rdmatest: export CGO_CFLAGS := '-I$(CURDIR)/rcgate' -DRCGATE_SUM=$(rcgate_sum) $(CGO_CFLAGS)
rdmatest: export CGO_LDFLAGS := '-L$(CURDIR)/rcgate' $(CGO_LDFLAGS)
