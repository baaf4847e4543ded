#include "isobatch/core/parallel.hpp"

#include <atomic>
#include <latch>
#include <thread>

#include "support.hpp"

namespace isobatch::testing {
namespace {

thread_local int own_number = 0;
/// The team sizes that this thread has asked for.
thread_local Integers launches;

/// Like OpenMP, it makes the caller thread 0, and may give fewer threads than it is asked for.
template <unsigned MostThreads = 64>
OpenMp fake_openmp() {
  launches.clear();
  const auto launch = [](void (*work)(void*), void* context, unsigned threads, unsigned) {
    launches.push_back(threads);
    std::vector<std::thread> team;
    for (unsigned number = 1; number < std::min(threads, MostThreads); ++number) {
      team.emplace_back([=] {
        own_number = static_cast<int>(number);
        work(context);
      });
    }
    work(context);
    for (std::thread& thread : team) thread.join();
  };
  return {launch, [] { return own_number; }};
}

void expect_each_index_once(std::int64_t count) {
  std::vector<std::atomic<int>> visits(count);
  parallel_for(count, [&](std::int64_t i) { ++visits.at(i); });
  EXPECT_EQ(Integers(visits.begin(), visits.end()), Integers(count, 1));
}

TEST(BorrowedThreads, VisitEachIndexOnceWithTheWholeTeam) {
  const BorrowedThreads threads(fake_openmp(), 3);
  for (const std::int64_t count : {0, 1, 2, 3, 1000}) expect_each_index_once(count);
  EXPECT_EQ(launches, (Integers{3, 3, 3}));
}

TEST(BorrowedThreads, FinishWithFewerThreadsThanAskedFor) {
  const BorrowedThreads threads(fake_openmp<2>(), 5);
  expect_each_index_once(101);
}

TEST(BorrowedThreads, StartOnTheirOwnSharesAndRunNestedLoopsSerially) {
  const BorrowedThreads threads(fake_openmp(), 3);
  std::latch all_started(3);
  Integers owners(3);
  parallel_for(3, [&](std::int64_t i) {
    all_started.arrive_and_wait();
    owners[i] = own_number;
    Integers order;
    parallel_for(50, [&](std::int64_t j) { order.push_back(j); });
    EXPECT_EQ(order, range(50));
  });
  EXPECT_EQ(owners, range(3));
  EXPECT_EQ(launches, Integers{3});
}

TEST(BorrowedThreads, ServeOnlyTheirOwnScopeAndThread) {
  {
    const BorrowedThreads outer(fake_openmp(), 2);
    for (const int count : {4, 1}) {
      const BorrowedThreads inner(fake_openmp(), count);
      expect_each_index_once(9);
      EXPECT_EQ(launches, count == 1 ? Integers{} : Integers{4});
    }
    expect_each_index_once(9);
    std::thread([] {
      expect_each_index_once(9);
      EXPECT_TRUE(launches.empty());
    }).join();
  }
  expect_each_index_once(9);
  EXPECT_EQ(launches, Integers{2});
}

TEST(BorrowedThreads, PassAnExceptionFromAnyThreadToTheCaller) {
  const BorrowedThreads threads(fake_openmp(), 2);
  for (const Integers& failing : {Integers{0}, Integers{1}, Integers{0, 1}}) {
    std::latch all_started(2);
    const auto body = [&](std::int64_t i) {
      all_started.arrive_and_wait();
      if (i == failing.front() || i == failing.back()) fail<std::out_of_range>("no such task");
    };
    EXPECT_TRUE(throws<std::out_of_range>([&] { parallel_for(2, body); }, "no such task"));
  }
  expect_each_index_once(9);
  EXPECT_EQ(launches, Integers(4, 2));
}

}  // namespace
}  // namespace isobatch::testing
