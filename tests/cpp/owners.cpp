// The owners in rcgate.hpp give back what they hold, once, however they end.
#include "rig.hpp"

template <class Owner>
constexpr bool is_move_only = std::is_nothrow_move_constructible_v<Owner> &&
                              std::is_nothrow_move_assignable_v<Owner> &&
                              !std::is_copy_constructible_v<Owner>;
static_assert(is_move_only<Session> && is_move_only<Lease> && is_move_only<Ready> &&
              is_move_only<PutView>);

// Each returns whether it got past `last_step`, where it drops all that it holds.
static bool get(Rig &rig, int last_step) {
    Flow flow = rig.begin(RC_OP_GET);
    Session session(rig.server, flow.request);
    if (last_step == 0) return false;
    Lease lease = session.borrow_staging();
    if (last_step == 1) return false;
    memcpy(lease.data(), OBJECT, lease.size());
    lease.commit("etag");
    CHECK(!lease && !lease.data() && status_of([&] { lease.commit(); }) == RC_E_ARG);
    if (last_step == 2) return false;
    Ready ready(rig.server, flow.connect(session.commit()));
    flow.finish(ready.reply());
    CHECK(!session && !strcmp(ready.reply().etag, "etag") && !strcmp(rig.bytes.data(), OBJECT));
    return true;
}

static bool put(Rig &rig, int last_step) {
    memcpy(rig.bytes.data(), OBJECT, SIZE);
    Flow flow = rig.begin(RC_OP_PUT);
    Session session(rig.server, flow.request);
    if (last_step == 0) return false;
    Ready ready(rig.server, flow.connect(session.commit()));
    EXPECT(ready.checksum(), detail::get<uint64_t>(rc_wire_checksum, OBJECT, SIZE));
    if (last_step == 1) return false;
    PutView bytes = ready.put_data();
    CHECK(!ready && bytes.size() == SIZE && !memcmp(bytes.data(), OBJECT, SIZE));
    if (last_step == 2) return false;
    bytes.commit();
    return true;
}

static void dropping_at_any_step_ends_the_session() {
    for (auto serve : {get, put}) {
        Rig rig;
        int step = 0;
        while (!serve(rig, step)) rig.expect_ended(0, ++step);
        rig.expect_ended(1, 3);
    }
}

static void assigning_gives_back_what_was_held() {
    Rig rig;
    Flow flow = rig.begin(RC_OP_GET);
    Session first(rig.server, flow.request), second(rig.server, flow.request);
    std::string kept(second.id());
    first = std::move(second);
    CHECK(first.id() == kept && !second);
    Session &same = first;
    first = std::move(same);
    EXPECT(rig.open_sessions(), 1);
    first = {};
    rig.expect_ended(0, 2);
}

static void a_refusal_throws_and_ends_nothing() {
    Rig rig;
    Flow flow = rig.begin(RC_OP_GET);
    rc_ready_req request = flow.connect(stage(Session(rig.server, flow.request)));
    rc_ready_req wrong = request;
    wrong.cookie++;
    EXPECT(status_of([&] { Ready(rig.server, wrong); }), RC_E_SESSION);
    Ready ready(rig.server, request);
    EXPECT(status_of([&] { (void)ready.put_data(); }), RC_E_STATE);
    CHECK(ready);
}

static void events_make_errors_and_owners() {
    rc_event event{RC_EVENT_READY, RC_E_WIRE, 0, "the cause", {}};
    CHECK(Error(event).status() == RC_E_WIRE && !strcmp(Error(event).what(), "the cause"));
    EXPECT(status_of([&] { Session(nullptr, event); }), RC_E_WIRE);

    Rig rig;
    Flow flow = rig.begin(RC_OP_GET);
    rc_prepare_resp reply = stage(Session(rig.server, flow.request));
    rc_ready_resp busy{};
    busy.outcome = RC_READY_BUSY;
    event.status = RC_OK;
    event.detail.ready = &busy;
    CHECK(Ready(rig.server, str(reply.session_id), event).is_busy());
    EXPECT(rig.open_sessions(), 1);
}

static void a_region_outlasts_the_session_that_reads_it() {
    Rig rig;
    std::string cache(OBJECT, SIZE);
    auto queue = make<QueueHandle>(rc_queue_create);
    auto region = make<RegionHandle>(rc_region_create, rig.device.get(), cache.data(), SIZE, 0);
    rc_range source{region.get(), 0, SIZE};
    auto opts = sized<rc_prepare_opts>();
    opts.queue = queue.get(), opts.source = &source, opts.source_count = 1;
    Flow flow = rig.begin(RC_OP_GET);
    rc_prepare_resp reply = Session(rig.server, flow.request, &opts).commit();

    std::thread reuser([&] {
        region.reset();
        cache.assign(SIZE, 'x');
    });
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    flow.finish(Ready(rig.server, flow.connect(reply)).reply());
    reuser.join();
    CHECK(!strcmp(rig.bytes.data(), OBJECT));
}

int main() {
    dropping_at_any_step_ends_the_session();
    assigning_gives_back_what_was_held();
    a_refusal_throws_and_ends_nothing();
    events_make_errors_and_owners();
    a_region_outlasts_the_session_that_reads_it();
}
