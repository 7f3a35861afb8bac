// Mistakes of a program that hardware would let pass, and that fail the run.
#pragma once

#include "nic/evidence.hpp"
#include "nic/request.hpp"

namespace hns_emu {

/// Notes an offence for the supervisor to print. The text follows the name of the process.
[[gnu::format(printf, 3, 4)]] void offend(Offence offence, pid_t pid, const char* format, ...);

/// Adds a range to the table of the calling process, or takes it out. One thread at a time.
/// Fails if the table is full.
bool change_forbidden(Forbidden& table, Forbidden::Range range, bool forbidden);
/// Frees a process's table, if it has one.
void drop_forbidden(pid_t pid);

/// To be called before the NIC touches the first `size` bytes of `memory`: afterwards the program
/// may have seen the result, and rightly taken the memory back.
void watch_memory(const Buffer& memory, size_t size, const char* verb);

/// Needs the table lock.
void remember_key(const Region& region, uint64_t length);
/// Blames `poster` if the key that `qp` has refused was right in an earlier epoch.
void watch_refused_key(const Qp& qp, const Sge& sge, pid_t poster);

/// Blames the sender if the connected QP that accepts its request is not the one that it knew.
void watch_connection(const Request& request, const Qp& responder, bool is_connected_back);

}  // namespace hns_emu
