#include "isobatch/loaders/prefetcher.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <latch>
#include <thread>

#include "support.hpp"

namespace isobatch::testing {
namespace {

Batch numbered(std::int64_t index) {
  Batch batch;
  batch.num_real_graphs = index;
  return batch;
}

std::int64_t next_number(Prefetcher& prefetcher) {
  const auto batch = prefetcher.next();
  return batch ? batch->num_real_graphs : -1;
}

Integers drain(Prefetcher& prefetcher) {
  Integers numbers;
  while (const auto batch = prefetcher.next()) numbers.push_back(batch->num_real_graphs);
  return numbers;
}

TEST(Prefetcher, DeliversInOrderAtAnyDepth) {
  for (const std::int64_t depth : {0, 1, 2, 7, 5000}) {
    Prefetcher prefetcher(numbered, 2000, depth);
    EXPECT_EQ(drain(prefetcher), range(2000));
    EXPECT_FALSE(prefetcher.next());
  }
}

TEST(Prefetcher, WorksAheadUnaskedButNoFurtherThanItsDepth) {
  std::atomic<std::int64_t> made{0};
  std::atomic<std::int64_t> asked_for{0};
  std::atomic<bool> too_far{false};
  const auto make = [&](std::int64_t index) {
    if (index >= asked_for + 4) too_far = true;
    ++made;
    return numbered(index);
  };
  Prefetcher prefetcher(make, 500, 4);
  while (made < 4) std::this_thread::yield();
  EXPECT_TRUE(prefetcher.ready());
  for (const std::int64_t index : range(500)) {
    ++asked_for;
    ASSERT_EQ(next_number(prefetcher), index);
  }
  EXPECT_FALSE(too_far);
  EXPECT_EQ(made, 500);
}

TEST(Prefetcher, ThrowsInTurnAndCarriesOn) {
  Prefetcher prefetcher(
      [](std::int64_t index) {
        if (index == 1) fail("batch ", index);
        return numbered(index);
      },
      4, 4);
  EXPECT_EQ(next_number(prefetcher), 0);
  EXPECT_TRUE(throws<std::invalid_argument>([&] { return prefetcher.next(); }, "batch 1"));
  EXPECT_EQ(drain(prefetcher), (Integers{2, 3}));
}

TEST(Prefetcher, CanBeStoppedOrAbandonedAnywhere) {
  for (const std::int64_t taken : range(200)) {
    Prefetcher prefetcher(numbered, 20, 3);
    for (const std::int64_t index : range(taken % 20)) ASSERT_EQ(next_number(prefetcher), index);
    if (taken % 2 == 0) continue;
    prefetcher.stop();
    ASSERT_EQ(next_number(prefetcher), taken % 20);
  }
}

Batch numbered_or_failing(std::int64_t index) {
  // Later batches overtake this one.
  if (index == 6) std::this_thread::yield();
  if (index % 5 == 3) fail("batch ", index, " failed");
  return numbered(index);
}

void expect_turn(Prefetcher& prefetcher, std::int64_t index) {
  if (index % 5 == 3) {
    EXPECT_TRUE(throws<std::invalid_argument>([&] { return prefetcher.next(); },
                                              message("batch ", index, " failed")));
  } else {
    EXPECT_EQ(next_number(prefetcher), index);
  }
}

TEST(Prefetcher, KeepsItsOrderAndDepthOnSeveralThreadsThroughErrorsAndStops) {
  constexpr std::int64_t kBatches = 30;
  std::mt19937_64 random(0);
  for (std::int64_t trial = 0; trial < 100 && !HasFailure(); ++trial) {
    SCOPED_TRACE(trial);
    const std::int64_t depth = draw(random, 1, 9);
    const std::int64_t taken = trial % 3 == 0 ? kBatches : draw(random, 0, kBatches);
    // Plain integers, so that ThreadSanitizer sees a batch that is handed over without ordering.
    Integers made(kBatches);
    std::atomic<std::int64_t> asked_for{0};
    std::atomic<bool> too_far{false};
    const auto make = [&](std::int64_t index) {
      if (index >= asked_for + depth) too_far = true;
      ++made[index];
      return numbered_or_failing(index);
    };
    Prefetcher prefetcher(make, kBatches, depth, static_cast<int>(draw(random, 2, 5)));
    for (const std::int64_t index : range(kBatches)) {
      if (index == taken && trial % 2 == 0) break;
      if (index == taken) prefetcher.stop();
      ++asked_for;
      expect_turn(prefetcher, index);
      EXPECT_LE(made[index], index < taken ? 1 : 2);
    }
    EXPECT_FALSE(too_far);
  }
}

TEST(Prefetcher, MakesBatchesOnAllItsThreadsAtOnce) {
  std::latch together(4);
  const auto make = [&](std::int64_t index) {
    together.arrive_and_wait();
    return numbered(index);
  };
  Prefetcher prefetcher(make, 4, 4, 4);
  together.wait();
  EXPECT_EQ(drain(prefetcher), range(4));
}

TEST(Prefetcher, NeedsAThread) {
  EXPECT_TRUE(
      throws<std::invalid_argument>([] { const Prefetcher none(numbered, 4, 2, 0); }, "0 threads"));
}

TEST(Prefetcher, CollatesAPlan) {
  std::mt19937_64 random(0);
  const GraphTable table = make_table(random_graphs(random, 100, 10));
  const Plan plan = Plan::chunks(range(100), 7);
  const Collator collator(table.schema());
  Prefetcher prefetcher(collator, table, plan);
  Integers labels;
  while (const auto batch = prefetcher.next()) {
    for (const std::int64_t label : integers((*batch)["y"])) labels.push_back(label);
  }
  EXPECT_EQ(labels, range(100));
}

TEST(Prefetcher, ContinuesInAForkedChild) {
  Prefetcher prefetcher(numbered, 50, 4);
  const pid_t child = fork();
  const bool complete = drain(prefetcher) == range(50);
  if (child == 0) _exit(complete && num_threads() == 1 ? 0 : 1);
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(complete);
}

}  // namespace
}  // namespace isobatch::testing
