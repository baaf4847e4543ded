#include "isobatch/core/stored_table.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <sstream>
#include <string_view>

#include "isobatch/loaders/collator.hpp"
#include "support.hpp"

namespace isobatch::testing {
namespace {

namespace fs = std::filesystem;

fs::path fixture(const char* name) { return fs::path(ISOBATCH_TABLES) / name; }

std::string read_file(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

void write_file(const fs::path& path, const std::string& bytes) {
  fs::remove(path);  // Some file systems flush a file that is truncated and written again.
  std::ofstream(path, std::ios::binary) << bytes;
}

/// A copy of a fixture that lasts for one test.
class Scratch {
 public:
  explicit Scratch(const char* name)
      : folder(fs::temp_directory_path() / message("isobatch-", std::random_device()())) {
    fs::copy(fixture(name), folder);
    for (const auto& entry : fs::directory_iterator(folder)) files.push_back(entry.path());
    std::ranges::sort(files);
  }
  ~Scratch() {
    std::error_code ignored;
    fs::remove_all(folder, ignored);
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  fs::path folder;
  std::vector<fs::path> files;
};

TEST(StoredTable, CollatesVersion1) {
  const StoredTable stored = open_table(fixture("plain"));
  const Collator collator(stored.table.schema(), Padding{budget_of(8, 8, 4)});
  const Batch batch = collator.collate(stored.table, Integers{0, 1});
  EXPECT_EQ(integers(batch["edge_index"]),
            (Integers{0, 1, 2, 0, 3, 5, 6, 7, 1, 2, 0, 1, 4, 5, 6, 7}));
  EXPECT_EQ(integers<float>(batch["x"]),
            (Integers{0, 1, 2, 3, 4, 5, 10, 11, 12, 13, 0, 0, 0, 0, 0, 0}));
  EXPECT_EQ(integers(batch["cluster"]), (Integers{0, 0, 1, 2, 2, 3, 3, 3}));
  EXPECT_EQ(batch["box"].dtype, DType::BFloat16);
  ASSERT_EQ(stored.objects.size(), 1);
  EXPECT_EQ(stored.objects[0].name, "note");
  const Array note = stored.objects[0].texts.slice(0, 1).to_array();
  const auto text = note.values<std::uint8_t>();
  EXPECT_EQ(std::string(text.begin(), text.end()), "[\"água\"]");
}

TEST(StoredTable, OffsetsEachEndByItsType) {
  const GraphTable table = open_table(fixture("typed")).table;
  const Batch batch = Collator(table.schema()).collate(table, Integers{0, 1});
  EXPECT_EQ(integers<std::int32_t>(batch["u__buys__i.edge_index"]),
            (Integers{0, 0, 1, 2, 2, 1, 5, 4}));
}

TEST(StoredTable, RefusesWhatIsNoTable) {
  EXPECT_TRUE(throws<fs::filesystem_error>([] { return open_table(fixture("absent")); }, "absent"));
  EXPECT_TRUE(throws<InvalidTableError>([] { return open_table(fixture(".")); }, "not a table"));
}

TEST(StoredTable, NamesAFileThatIsCutShort) {
  const Scratch table("typed");
  for (const fs::path& file : table.files) {
    const std::string whole = read_file(file);
    // The manifest's last byte is a line end, so the first cut takes two.
    for (std::int64_t size = std::ssize(whole) - 2; size >= 0; size -= size > 80 ? 13 : 1) {
      fs::resize_file(file, size);
      ASSERT_TRUE(
          throws<InvalidTableError>([&] { return open_table(table.folder); }, file.string()))
          << size;
    }
    write_file(file, whole);
  }
}

void mutate(std::string& bytes, std::mt19937_64& random) {
  static constexpr auto kTokens = std::to_array<std::string_view>({"0",
                                                                   "1",
                                                                   "2",
                                                                   "3",
                                                                   "-1",
                                                                   "null",
                                                                   "[",
                                                                   "]",
                                                                   "(",
                                                                   ")",
                                                                   ",",
                                                                   "'",
                                                                   "\"",
                                                                   "{",
                                                                   "}",
                                                                   "True",
                                                                   "1e999",
                                                                   "4294967296",
                                                                   "281474976710656",
                                                                   "9223372036854775807",
                                                                   "18446744073709551616",
                                                                   "../",
                                                                   "\\u0000"});
  const auto below = [&](std::size_t count) { return random() % count; };
  // Most of a .npy file is the padding between its header and its values.
  std::size_t at = below(bytes.size());
  if (bytes[0] != '{' && bytes.size() > 512) {
    at = below(2) == 0 ? below(80) : 512 + below(bytes.size() - 512);
  }
  const std::size_t digit = std::min(bytes.find_first_of("0123456789", at), bytes.size() - 1);
  const std::string_view token = kTokens[below(kTokens.size())];
  switch (below(6)) {
    case 0: bytes[at] = static_cast<char>(random()); break;
    case 1: bytes[at] = static_cast<char>(below(8)); break;
    case 2: bytes.replace(at, token.size(), token); break;
    case 3: bytes.insert(at, bytes.substr(below(bytes.size()), below(40))); break;
    case 4: bytes.replace(digit, 1, token); break;
    default: bytes[digit] = static_cast<char>('0' + below(10));
  }
}

/// Whether the table opens. If so, it reads every byte that a batch can reach.
bool exercise(const fs::path& folder) {
  try {
    const StoredTable stored = open_table(folder);
    const GraphTable& table = stored.table;
    for (const ObjectField& field : stored.objects) static_cast<void>(field.texts.to_array());
    for (int d = 0; d < table.schema()->num_dimensions(); ++d) {
      if (table.sizes(d).total() > 1 << 20) return true;  // A count of nodes needs no bytes.
    }
    static_cast<void>(Collator(table.schema()).collate(table, range(table.num_graphs())));
    return true;
  } catch (const InvalidGraphError&) {
    return true;
  } catch (const InvalidTableError& error) {
    EXPECT_TRUE(std::string_view(error.what()).starts_with(folder.string() + "/")) << error.what();
    return false;
  }
}

// ISOBATCH_EXAMPLES sets the number of rounds, and makes them random.
TEST(StoredTable, SurvivesFuzzing) {
  const char* examples = std::getenv("ISOBATCH_EXAMPLES");
  const std::int64_t rounds = examples != nullptr ? std::stoll(examples) : 1500;
  const unsigned seed = examples != nullptr ? std::random_device()() : 0;
  SCOPED_TRACE(message("seed ", seed));
  std::mt19937_64 random(seed);
  for (const char* name : {"plain", "typed"}) {
    const Scratch table(name);
    std::int64_t opened = 0;
    for (std::int64_t round = 0; round < rounds; ++round) {
      const fs::path file = round % 2 == 0 ? table.folder / "manifest.json"
                                           : table.files[random() % table.files.size()];
      const std::string whole = read_file(file);
      std::string damaged = whole;
      for (std::int64_t count = draw(random, 1, 3); count > 0; --count) mutate(damaged, random);
      write_file(file, damaged);
      opened += exercise(table.folder) ? 1 : 0;
      write_file(file, whole);
    }
    EXPECT_GT(opened, rounds / 50);
    EXPECT_LT(opened, rounds / 2);
  }
}

TEST(Slices, HoldWhatTakeHolds) {
  std::mt19937_64 random(1);
  const GraphTable table = make_table(random_graphs(random, 7, 5));
  for (const Column& whole : {table.column(1), table.column(1).take(range(7)), table.column(3)}) {
    const Column rest = whole.slice(1, 7);
    for (std::int64_t first = 0; first <= 6; ++first) {
      Integers chosen = range(7);
      chosen.erase(chosen.begin(), chosen.begin() + first + 1);
      const Column part = rest.slice(first, 6);
      EXPECT_EQ(integers(part.to_array()), integers(whole.take(chosen).to_array()));
      EXPECT_EQ(part.offsets().first_difference(whole.offsets().take(chosen)), std::nullopt);
    }
    EXPECT_TRUE(throws<std::out_of_range>([&] { return rest.slice(2, 7); }, "2:7"));
  }
}

TEST(NarrowToInt32, KeepsEveryValueOrNone) {
  constexpr std::int64_t kMost = std::numeric_limits<std::int32_t>::max();
  Integers values = range(1000);
  values[3] = kMost;
  values[700] = -kMost - 1;
  const auto array_of = [&] {
    return Column::from_vector({DType::Int64}, Offsets::uniform(1, 1000), values).to_array();
  };
  Array array = array_of();
  EXPECT_EQ(narrow_to_int32(array), std::nullopt);
  EXPECT_EQ(integers<std::int32_t>(array), values);
  for (const std::int64_t beyond :
       {kMost + 1, -kMost - 2, std::numeric_limits<std::int64_t>::min()}) {
    values[999] = beyond;
    array = array_of();
    EXPECT_EQ(narrow_to_int32(array), beyond);
    EXPECT_EQ(integers(array), values);
  }
}

}  // namespace
}  // namespace isobatch::testing
