#include "scene.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstring>

namespace cases {
namespace {

constexpr auto kHang = 30s;

// A batch's places, in the memory of both sides.
constexpr size_t kPut = 0;
constexpr size_t kGot = Batch::kLength;
constexpr size_t kUnpacked = 2 * Batch::kLength;
constexpr size_t kCounter = 3 * Batch::kLength;
constexpr size_t kSize = kCounter + sizeof(uint64_t);

struct Case {
  std::string_view name;
  void (*body)();
};

std::vector<Case>& all_cases() {
  static std::vector<Case> all;
  return all;
}

uint8_t next_id() {
  static uint8_t last = 0;
  return ++last;
}

}  // namespace

bool add_case(const char* name, void (*body)()) noexcept {
  all_cases().push_back({name, body});
  return true;
}

void await(const Nodes& nodes, std::string_view claim, const std::function<bool()>& holds,
           const char* file, int line) {
  for (const auto deadline = Clock::now() + kHang; !holds();) {
    require(Clock::now() < deadline, claim, file, line);
    unsigned count = 0;
    for (const Node* node : nodes) count += node->progress();
    if (count == 0) usleep(100);
  }
}

void progress_for(const Nodes& nodes, Clock::duration time) {
  await(nodes, "time passes", [end = Clock::now() + time] { return Clock::now() >= end; });
}

void reset(const char* device) {
  hns_emu::strike("reset", device, 8);
}

Tap swallow(const char* device) {
  const std::vector<QpRecord> present = qps(device);
  require(!present.empty(), "there is a QP to swallow work");
  return {"ibv_post_send", device, [newest = present.back().serial](const Call& call) {
            return call.serial <= newest ? kWithhold : kPass;
          }};
}

Batch::Batch(Node& initiator, Node& target)
    : target_(target),
      local_(initiator, kSize),
      remote_(target, kSize),
      ep_(initiator.connect(target.address())),
      id_(next_id()) {}

uct_completion_t* Batch::expect_completion() {
  const auto count = [](uct_completion_t* self) { ++static_cast<Counted*>(self)->calls; };
  return &completions_.emplace_back(Counted{{count, 1, UCS_OK}});
}

void Batch::start(int buffered_gets) {
  completions_.clear();
  ++round_;
  std::memset(local_.data() + kPut, round_, kLength);
  std::memset(remote_.data() + kGot, round_, 2 * kLength);
  const auto accepted = [](ucs_status_t status) {
    require(status == UCS_INPROGRESS, "an operation is accepted");
  };
  const uct_rkey_t key = remote_.key();
  const uct_iov_t from = local_.iov(kPut, kLength);
  const uct_iov_t into = local_.iov(kGot, kLength);
  require(try_send(endpoint(), message()) > 0, "a message is accepted");
  accepted(uct_ep_put_zcopy(endpoint(), &from, 1, remote_.address(kPut), key, expect_completion()));
  accepted(uct_ep_atomic64_fetch(endpoint(), UCT_ATOMIC_OP_ADD, 1, &fetched_,
                                 remote_.address(kCounter), key, expect_completion()));
  accepted(uct_ep_get_zcopy(endpoint(), &into, 1, remote_.address(kGot), key, expect_completion()));
  const auto copy = [](void* to, const void* data, size_t size) { std::memcpy(to, data, size); };
  for (int i = 0; i < buffered_gets; ++i) {
    accepted(uct_ep_get_bcopy(endpoint(), copy, local_.data() + kUnpacked, kLength,
                              remote_.address(kUnpacked), key, expect_completion()));
  }
}

bool Batch::completed() const {
  return std::ranges::all_of(completions_, &Counted::calls);
}

int Batch::cancelled() const {
  int count = 0;
  for (const Counted& completion : completions_) count += completion.status == UCS_ERR_CANCELED;
  return count;
}

void Batch::finish(const Nodes& nodes) {
  await(nodes, "every operation completes", [this] { return completed(); });
  for (const Counted& completion : completions_) {
    require(completion.count == 0 && completion.status == UCS_OK, "an operation succeeds once");
  }
  const auto arrivals = [this] { return std::ranges::count(target_.messages, message()); };
  await({&target_}, "the message arrives", [&] { return arrivals() != 0; });
  require(arrivals() == 1, "the message arrives once");
  const Bytes expected(kCounter, round_);
  require(std::memcmp(local_.data(), expected.data(), kCounter) == 0, "the gets bring their data");
  require(std::memcmp(remote_.data(), expected.data(), kCounter) == 0, "the put's data is there");
  require(fetched_ + 1 == round_ && remote_.data()[kCounter] == round_, "the atomic runs once");
}

void Batch::run(const Nodes& nodes) {
  start();
  finish(nodes);
  // These carry the acks for the reply and the credit for the message.
  check(uct_ep_check(endpoint(), 0, nullptr));
  check(flush(nodes, endpoint()));
  await(nodes, "the outage ends", [] { return !outages().ongoing(); });
}

void Batch::close() {
  ep_.reset();
  for (const Counted& completion : completions_) {
    require(completion.count == 0 && completion.calls == 1, "closing completes an operation once");
  }
}

Scene::~Scene() {
  require(near.failures.empty() && far.failures.empty(), "no endpoint fails");
}

void Scene::strand() {
  swallowing.reset(new Tap(swallow(kNear)));  // NOLINT(modernize-make-unique): a Tap cannot move.
  batch.start();
  await({&near}, "work is in flight", [this] { return swallowing->struck() != 0; });
}

}  // namespace cases

int main(int argc, char** argv) try {
  using namespace cases;
  const auto found = std::ranges::find(all_cases(), argc == 2 ? argv[1] : "", &Case::name);
  if (found == all_cases().end()) fail("usage: cases NAME, where NAME is that of a case");
  if (!hns_emu::present()) fail("the cases run under hns-emu");
  outages().printed = true;
  found->body();
  await({}, "every verbs object is destroyed",
        [] { return census(kNear) == Census{} && census(kFar) == Census{}; });
  return 0;
} catch (const std::exception& error) {
  cases::fail(error.what());
}
