// Prints the microseconds that one message takes between two ranks.
//   mpi_bench pingpong|stream BYTES COUNT
#include <mpi.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <vector>

namespace {

constexpr int kWindow = 64;

// Each returns how many messages it moved.
int pingpong(int rank, std::vector<char>& buffer) {
  const int size = static_cast<int>(buffer.size());
  if (rank == 0) MPI_Send(buffer.data(), size, MPI_CHAR, 1, 0, MPI_COMM_WORLD);
  MPI_Recv(buffer.data(), size, MPI_CHAR, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  if (rank == 1) MPI_Send(buffer.data(), size, MPI_CHAR, 0, 0, MPI_COMM_WORLD);
  return 2;
}

int stream(int rank, std::vector<char>& buffer) {
  const int size = static_cast<int>(buffer.size());
  std::array<MPI_Request, kWindow> requests;
  for (MPI_Request& request : requests) {
    if (rank == 0) MPI_Isend(buffer.data(), size, MPI_CHAR, 1, 0, MPI_COMM_WORLD, &request);
    if (rank == 1) MPI_Irecv(buffer.data(), size, MPI_CHAR, 0, 0, MPI_COMM_WORLD, &request);
  }
  MPI_Waitall(kWindow, requests.data(), MPI_STATUSES_IGNORE);
  if (rank == 0) MPI_Recv(nullptr, 0, MPI_CHAR, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  if (rank == 1) MPI_Send(nullptr, 0, MPI_CHAR, 0, 1, MPI_COMM_WORLD);
  return kWindow;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4) {
    std::fputs("usage: mpi_bench pingpong|stream BYTES COUNT\n", stderr);
    return 2;
  }
  const auto round = std::string_view(argv[1]) == "pingpong" ? pingpong : stream;
  std::vector<char> buffer(std::strtoul(argv[2], nullptr, 10), 1);
  const long count = std::strtol(argv[3], nullptr, 10);
  int rank = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (long moved = 0; moved <= count / 10;) moved += round(rank, buffer);
  const double start = MPI_Wtime();
  long moved = 0;
  while (moved < count) moved += round(rank, buffer);
  if (rank == 0) std::printf("%.4f\n", (MPI_Wtime() - start) * 1e6 / static_cast<double>(moved));
  MPI_Finalize();
}
