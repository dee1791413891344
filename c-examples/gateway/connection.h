// One client's requests, one after another.
#pragma once
#include "http.h"
#include "sockets.h"
#include <boost/asio/ip/tcp.hpp>

// What all of a server's connections share.
struct HttpContext {
    Disk &disk;
    std::chrono::seconds timeout;
    HttpServer::Handler handler;
    OpenSockets sockets;
};

Task<> serve_connection(HttpContext &, boost::asio::ip::tcp::socket, size_t thread);
