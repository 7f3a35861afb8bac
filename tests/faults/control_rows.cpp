// A control network that fails, and strangers on it.
#include <sys/resource.h>
#include <sys/socket.h>

#include "protocol/greeting.hpp"
#include "relay.hpp"
#include "rows.hpp"

namespace fault_test {
namespace {

using rebound::protocol::Greeting;
using Weather = Relay::Weather;

// Two ranks that know each other only by way of relays.
struct RelayedJob {
  RelayedJob() {
    job.open();
    for (const int rank : {0, 1}) {
      const auto address = relays.emplace_back(control_address(job, rank)).address();
      std::memcpy(job.lanes()[1 - rank][rank].address.iface.data(), &address, sizeof address);
    }
    job.connect();
    job.flow();
  }

  void set(Weather weather) {
    for (Relay& relay : relays) relay.set(weather);
  }
  int spoilt() const { return relays[0].spoilt() + relays[1].spoilt(); }

  void recover_in(Weather weather, int count) {
    set(weather);
    job.survive("reset", 30, count);
    require(spoilt() > 0, "no handshake went through the relays");
    set(Weather::kClear);  // Closing may wait for a whole reply.
    job.end();
  }

  Job job;
  std::deque<Relay> relays;
};

void control_cut(int count) {
  RelayedJob().recover_in(Weather::kCut, count);
}

void control_delayed(int count) {
  RelayedJob().recover_in(Weather::kDelayed, count);
}

void control_down(int count) {
  RelayedJob relayed;
  Job& job = relayed.job;
  for (int round = 0; round < count; ++round) {
    const int resumed = job.status(round % 2).resumed;
    relayed.set(Weather::kDown);
    strike("reset", device_of(round % 2), 30);
    await_calm();
    std::this_thread::sleep_for(1200ms);  // Long enough for a call to be given up.
    const Status status = job.status(round % 2);
    require(status.paused > resumed && status.resumed == resumed, "it was not held up");
    relayed.set(Weather::kClear);
    job.await_traffic();
  }
  job.end();
}

// Returns what comes back before the rank hangs up.
Bytes tell(Job& job, const void* data, size_t length) {
  const Fd fd = call(control_address(job, 1));
  send(fd.get(), data, length, MSG_NOSIGNAL);
  shutdown(fd.get(), SHUT_WR);
  Bytes reply(2 * sizeof(Greeting));
  reply.resize(std::max<ssize_t>(recv(fd.get(), reply.data(), reply.size(), MSG_WAITALL), 0));
  return reply;
}

// Strangers must not break the link, make rank 1 hold much more, or keep real handshakes out.
void among_strangers(const std::function<void(Job&, std::vector<Fd>& idle)>& visit) {
  Job job;
  job.start();
  job.settle();
  const auto usage = [&] { return job[1].ask([](Rank&) { return own_usage(); }); };
  const Usage before = usage();
  const Status calm = job.status(1);
  job.flow();
  std::vector<Fd> idle;
  visit(job, idle);
  job.settle();
  const Usage after = usage();
  require(after.descriptors <= before.descriptors + (idle.empty() ? 1 : 128),
          "strangers hold too many descriptors");
  require(after.heap_kib <= before.heap_kib + 512, "strangers hold too much memory");
  require(job.status(1).verbs.qps == calm.verbs.qps, "a stranger had a link made");
  job.flow();
  job.survive("reset", 30, 2);
  job.end();
}

void random_bytes(int count) {
  among_strangers([count](Job& job, std::vector<Fd>&) {
    std::minstd_rand random(1);
    for (int i = 0; i < count; ++i) {
      Bytes junk(sizeof(Greeting::Preamble) + random() % (i % 10 == 0 ? 50'000 : 400));
      for (uint8_t& byte : junk) byte = static_cast<uint8_t>(random());
      // Most begin as a greeting does, to get further.
      const Greeting::Preamble preamble;
      std::memcpy(junk.data(), &preamble, 4 * (i % 5));
      const Bytes reply = tell(job, junk.data(), junk.size());
      require(reply.empty() || (reply.size() == sizeof(Greeting) &&
                                rebound::protocol::load<Greeting>(reply.data()).from.token == 0),
              "random bytes drew the token");
    }
  });
}

// Each greeting claims to be from rank 0, and would be acted on if it had the token.
void wrong_token(int count) {
  among_strangers([count](Job& job, std::vector<Fd>&) {
    for (int i = 0; i < count; ++i) {
      const Greeting guess{.type = static_cast<Greeting::Type>(i % 4),
                           .to_token = control_address(job, 1).token ^ uint64_t{1} << i / 4 % 64,
                           .from = control_address(job, 0),
                           .offer = {.link = 1000, .end = {.port = {.mtu = 1}, .epoch = 1}}};
      const Bytes reply = tell(job, &guess, sizeof guess);
      require(reply.size() == sizeof(Greeting), "a wrong token got no answer");
      const auto answer = rebound::protocol::load<Greeting>(reply.data());
      require(answer.type == Greeting::Type::kStranger && answer.from.token == 0,
              "a wrong token was not turned away");
    }
  });
}

void idle_connections(int count) {
  among_strangers([count](Job& job, std::vector<Fd>& idle) {
    rlimit files{};
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    const Greeting start{};
    for (int i = 0; i < count; ++i) {
      const Fd& fd = idle.emplace_back(call(control_address(job, 1)));
      send(fd.get(), &start, i % 2 * (sizeof start - 1), MSG_NOSIGNAL);
    }
    tell(job, "", 0);  // Once this is answered, all before it have been accepted.
  });
}

}  // namespace

Rows control_rows() {
  return {{"control-cut", 10, control_cut},  {"control-delayed", 2, control_delayed},
          {"control-down", 1, control_down}, {"random-bytes", 1000, random_bytes},
          {"wrong-token", 256, wrong_token}, {"idle-connections", 1000, idle_connections}};
}

}  // namespace fault_test
