// rcgate.hpp's owners, in blocking calls.
#include "ends.h"

#include <cstring>

using namespace rcgate;

rc_prepare_resp publish(Ends &ends, Session session) {
    if (ends.load.op == RC_OP_GET) {
        Lease lease = session.borrow_staging();
        memcpy(lease.data(), ends.object.data(), lease.size());
        lease.commit();
    }
    return session.commit();
}

rc_ready_resp finish_session(Ends &ends, Ready ready) {
    if (ends.load.op == RC_OP_PUT) {
        ready.put_data().commit();
    }
    return ready.reply();
}

void serve_from_cpp(Ends &ends, size_t count) {
    Client &client = ends.clients[0];
    rc_server *server = ends.server.get();
    while (count--) {
        if (ends.load.wire) {
            TokenTransfer transfer(server, client.token_request());
            transfer.finish({ends.fill_window(transfer.borrow(ends.load.size))});
        } else {
            rc_prepare_resp reply = publish(ends, Session(server, client.begin()));
            client.finish(finish_session(ends, Ready(server, client.connect(reply))));
        }
    }
}
