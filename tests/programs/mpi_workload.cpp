// Checks the results of MPI's operations while the NIC resets.
//   mpi_workload RECOVERIES two-sided
//   mpi_workload RECOVERIES one-sided FETCHES asleep|awake
// Each phase lasts for RECOVERIES resets. One-sided operations go to rank 0, which sleeps through
// the puts and gets, and through the atomics as told.
#include <mpi.h>

#include <functional>
#include <string_view>
#include <thread>

#include "phase.hpp"

namespace workload {
namespace {

constexpr int kLargest = 40'000;
constexpr int kCounts[] = {1, 100, 900, kLargest};  // Short, copied, zero-copy and rendezvous.
constexpr Word kBytesOfCounts = sizeof(Word) * (1 + 100 + 900 + kLargest);

// MPICH 5.0 hangs in a receive from any source that goes through UCX, whatever the transport.
#if defined(MPICH_NUMVERSION) && MPICH_NUMVERSION >= 50000000
constexpr bool kAnySourceWorks = false;
#else
constexpr bool kAnySourceWorks = true;
#endif

struct Team {
  explicit Team(MPI_Comm communicator) : comm(communicator) {
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
  }

  // Runs rounds until the phase has had its resets, and returns how many.
  Word repeat(const Phase& phase, const std::function<void(Word)>& round, Word least = 1) const {
    for (Word done = 1;; ++done) {
      round(done);
      if (done < least) continue;
      int stop = rank == 0 && phase.has_had_enough();
      MPI_Allreduce(MPI_IN_PLACE, &stop, 1, MPI_INT, MPI_MAX, comm);
      if (stop != 0) return done;
    }
  }

  MPI_Comm comm;
  int rank = 0;
  int size = 0;
};

// Messages of one tag must arrive in order, whichever protocol carries each.
void pass_round_the_ring(const Team& team, Word round, int tag) {
  const int next = (team.rank + 1) % team.size;
  const int previous = (team.rank + team.size - 1) % team.size;
  std::vector<Words> outgoing;
  std::vector<MPI_Request> sends(std::size(kCounts));
  for (const int count : kCounts) {
    outgoing.push_back(pattern(round, team.rank * 8 + tag, count));
    MPI_Isend(outgoing.back().data(), count, MPI_LONG, next, tag, team.comm,
              &sends[outgoing.size() - 1]);
  }
  for (const int count : kCounts) {
    Words incoming(count);
    MPI_Recv(incoming.data(), count, MPI_LONG, kAnySourceWorks ? MPI_ANY_SOURCE : previous, tag,
             team.comm, MPI_STATUS_IGNORE);
    expect(incoming == pattern(round, previous * 8 + tag, count), "a message");
  }
  MPI_Waitall(static_cast<int>(sends.size()), sends.data(), MPI_STATUSES_IGNORE);
}

void pass_in_threads(const Team& team, Word round) {
  const std::jthread other([&] { pass_round_the_ring(team, round, 1); });
  pass_round_the_ring(team, round, 2);
}

void run_collectives(const Team& team, Word round) {
  const int root = static_cast<int>(round % team.size);
  Words words = pattern(round, team.rank, kLargest);
  MPI_Bcast(words.data(), kLargest, MPI_LONG, root, team.comm);
  expect(words == pattern(round, root, kLargest), "MPI_Bcast");

  Words sum(kLargest);
  MPI_Allreduce(words.data(), sum.data(), kLargest, MPI_LONG, MPI_SUM, team.comm);
  for (Word& word : words) word *= team.size;
  expect(sum == words, "MPI_Allreduce");

  constexpr int kShare = 900;
  const Words shares = pattern(round, team.rank, kShare * team.size);
  Words received(shares.size());
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ialltoall(shares.data(), kShare, MPI_LONG, received.data(), kShare, MPI_LONG, team.comm,
                &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  for (int from = 0; from < team.size; ++from) {
    const Words sent = pattern(round, from, kShare * team.size);
    const auto share = sent.begin() + kShare * team.rank;
    expect(std::equal(share, share + kShare, received.begin() + kShare * from), "MPI_Ialltoall");
  }
}

void run_two_sided(Word recoveries) {
  const Team team(MPI_COMM_WORLD);
  const auto run = [&](const char* name, Word bytes, const std::function<void(Word)>& round) {
    const Phase phase(name, recoveries);
    MPI_Barrier(team.comm);
    const Word rounds = team.repeat(phase, round);
    if (team.rank == 0) phase.end(rounds, rounds * bytes);
  };
  const Word ring = kBytesOfCounts * team.size;
  run("messages", ring, [&](Word round) { pass_round_the_ring(team, round, 0); });
  run("collectives", 2 * sizeof(Word) * kLargest, [&](Word n) { run_collectives(team, n); });
  run("threads", 2 * ring, [&](Word round) { pass_in_threads(team, round); });
}

// Places in rank 0's window, in words. Two areas for each worker follow.
enum Place { kCounter, kLock, kHolder, kGuarded, kAreas };

// A rank other than 0. Each call completes at the target before it returns.
class Worker {
 public:
  Worker(MPI_Comm workers, MPI_Win window) : team_(workers), window_(window) {}

  void put_and_get(const Phase& phase) const {
    const Word rounds = team_.repeat(phase, [&](Word round) {
      for (const int count : kCounts) {
        const Words words = pattern(round, team_.rank * 8 + count % 7, count);
        put(area(0), words);
        expect(get(area(0), count) == words, "MPI_Get after MPI_Put");
      }
    });
    end(phase, rounds * 2 * std::ssize(kCounts), rounds * 2 * kBytesOfCounts);
  }

  void count(const Phase& phase, Word fetches) const {
    constexpr int kBatch = 10;
    Words mine;
    const auto batch = [&](Word) {
      for (int i = 0; i < kBatch; ++i) mine.push_back(fetch_and_add(1));
    };
    team_.repeat(phase, batch, (fetches - 1) / (kBatch * team_.size) + 1);
    const int each = static_cast<int>(mine.size());
    Words all(mine.size() * team_.size);
    MPI_Allgather(mine.data(), each, MPI_LONG, all.data(), each, MPI_LONG, team_.comm);
    expect_each_once(all);
    expect(fetch_and_add(0) == std::ssize(all), "the counter's last value");
    end(phase, each, 0);
  }

  void take_turns(const Phase& phase) const {
    const Word self = team_.rank + 1;
    const Word rounds = team_.repeat(phase, [&](Word) {
      while (swap_lock(0, self) != 0) std::this_thread::yield();
      expect(get(kHolder, 1)[0] == 0, "the lock has two holders");
      put(kHolder, {self});
      put(kGuarded, {get(kGuarded, 1)[0] + 1});
      expect(get(kHolder, 1)[0] == self, "the lock gained a second holder");
      put(kHolder, {0});
      expect(swap_lock(self, 0) == self, "the lock was taken from its holder");
    });
    expect(get(kGuarded, 1)[0] == rounds * team_.size, "an update under the lock was lost");
    end(phase, rounds, 0);
  }

  // The library reads and then writes, so a replay out of order would return the new value.
  void accumulate(const Phase& phase) const {
    Words model(kLargest);
    const Word rounds = team_.repeat(phase, [&](Word round) {
      for (const int count : kCounts) {
        const bool replace = round % 2 == 0;
        const Words operand = pattern(round, count % 7, count);
        Words old(count);
        MPI_Get_accumulate(operand.data(), count, MPI_LONG, old.data(), count, MPI_LONG, 0, area(1),
                           count, MPI_LONG, replace ? MPI_REPLACE : MPI_SUM, window_);
        flush();
        expect(std::equal(old.begin(), old.end(), model.begin()), "MPI_Get_accumulate's old value");
        for (int i = 0; i < count; ++i) model[i] = operand[i] + (replace ? 0 : model[i]);
      }
    });
    end(phase, rounds * std::ssize(kCounts), rounds * 2 * (kBytesOfCounts - Word{sizeof(Word)}));
  }

  Word fetch_and_add(Word addend) const {
    Word old = -1;
    MPI_Fetch_and_op(&addend, &old, MPI_LONG, 0, kCounter, MPI_SUM, window_);
    flush();
    return old;
  }

 private:
  MPI_Aint area(int which) const { return kAreas + (2 * team_.rank + which) * kLargest; }
  void flush() const { MPI_Win_flush(0, window_); }

  void put(MPI_Aint place, const Words& words) const {
    const int count = static_cast<int>(words.size());
    MPI_Put(words.data(), count, MPI_LONG, 0, place, count, MPI_LONG, window_);
    flush();
  }

  Words get(MPI_Aint place, int count) const {
    Words words(count, -1);
    MPI_Get(words.data(), count, MPI_LONG, 0, place, count, MPI_LONG, window_);
    flush();
    return words;
  }

  Word swap_lock(Word expected, Word replacement) const {
    Word old = -1;
    MPI_Compare_and_swap(&replacement, &expected, &old, MPI_LONG, 0, kLock, window_);
    flush();
    return old;
  }

  void end(const Phase& phase, Word operations_each, Word payload_each) const {
    MPI_Barrier(team_.comm);
    if (team_.rank == 0) phase.end(operations_each * team_.size, payload_each * team_.size);
  }

  Team team_;
  MPI_Win window_;
};

// The launcher's settings must leave the windows that are shared by definition working.
void use_a_shared_window() {
  MPI_Comm host = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
  Word* mine = nullptr;
  MPI_Win window = MPI_WIN_NULL;
  MPI_Win_allocate_shared(sizeof(Word), sizeof(Word), MPI_INFO_NULL, host, &mine, &window);
  const int rank = Team(host).rank;
  *mine = rank + 1;
  MPI_Win_fence(0, window);
  expect(mine[-rank] == 1, "a shared window");
  MPI_Win_free(&window);
  MPI_Comm_free(&host);
}

void run_one_sided(Word recoveries, Word fetches, bool asleep_for_atomics) {
  const Team world(MPI_COMM_WORLD);
  const bool owner = world.rank == 0;
  MPI_Comm workers = MPI_COMM_NULL;
  MPI_Comm_split(world.comm, owner ? 0 : 1, 0, &workers);
  const MPI_Aint words = owner ? kAreas + 2 * kLargest * world.size : kAreas;
  Word* memory = nullptr;
  MPI_Win window = MPI_WIN_NULL;
  MPI_Win_allocate(words * Word{sizeof(Word)}, sizeof(Word), MPI_INFO_NULL, world.comm, &memory,
                   &window);
  std::fill_n(memory, words, 0);
  MPI_Barrier(world.comm);
  MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
  const Worker worker(workers, window);
  if (!owner) worker.fetch_and_add(0);  // UCP needs both ends awake to connect them.

  const auto run = [&](const char* name, bool asleep, const auto& work) {
    MPI_Barrier(world.comm);
    const Phase phase(name, recoveries);
    MPI_Barrier(world.comm);
    if (!owner) work(phase);
    if (owner && asleep) phase.sleep_to_the_end();
  };
  run("put_get", true, [&](const Phase& phase) { worker.put_and_get(phase); });
  run("counter", asleep_for_atomics, [&](const Phase& phase) { worker.count(phase, fetches); });
  run("lock", asleep_for_atomics, [&](const Phase& phase) { worker.take_turns(phase); });
  run("accumulate", asleep_for_atomics, [&](const Phase& phase) { worker.accumulate(phase); });
  MPI_Win_unlock_all(window);
  MPI_Barrier(world.comm);
  MPI_Win_free(&window);
  MPI_Comm_free(&workers);
  use_a_shared_window();
}

}  // namespace
}  // namespace workload

int main(int argc, char** argv) {
  using namespace workload;
  const std::vector<std::string_view> words(argv, argv + argc);
  const bool two_sided = argc == 3 && words[2] == "two-sided";
  expect(two_sided || (argc == 5 && words[2] == "one-sided" &&
                       (words[4] == "asleep" || words[4] == "awake")),
         "usage: mpi_workload RECOVERIES (two-sided | one-sided FETCHES asleep|awake)");
  const int wanted = two_sided ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, wanted, &provided);
  expect(provided >= wanted, "the library lacks MPI_THREAD_MULTIPLE");
  if (two_sided) {
    run_two_sided(parse_count(argv[1]));
  } else {
    run_one_sided(parse_count(argv[1]), parse_count(argv[3]), words[4] == "asleep");
  }
  return MPI_Finalize();
}
