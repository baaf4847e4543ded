#pragma once

#include <algorithm>
#include <initializer_list>
#include <map>
#include <sstream>
#include <string>
#include <string_view>

#include "poplar/OptionFlags.hpp"
#include "values.hpp"

namespace poplar::detail {

/// Options that have been checked against the names that their receiver knows.
class Options {
 public:
  Options(const OptionFlags& flags, std::string_view receiver,
          std::initializer_list<std::string_view> known)
      : values_(flags.begin(), flags.end()) {
    for (const auto& [key, value] : values_) {
      if (std::ranges::find(known, key) != known.end()) continue;
      std::string names;
      for (const std::string_view name : known)
        names.append(names.empty() ? "" : ", ").append(name);
      fail<invalid_option>(receiver, " has no option ", quote(key), "; it has ",
                           names.empty() ? "none" : names);
    }
  }

  [[nodiscard]] std::string text(const std::string& key, const std::string& otherwise) const {
    const auto found = values_.find(key);
    return found != values_.end() ? found->second : otherwise;
  }

  [[nodiscard]] bool flag(const std::string& key) const {
    const std::string value = text(key, "false");
    if (value != "true" && value != "false") {
      fail<invalid_option>("the option ", key, " must be true or false, not ", quote(value));
    }
    return value == "true";
  }

  [[nodiscard]] double proportion(const std::string& key, double otherwise) const {
    if (!values_.contains(key)) return otherwise;
    std::istringstream in(values_.at(key));
    in.imbue(std::locale::classic());
    double value = 0;
    if (!(in >> value) || !in.eof() || value < 0 || value > 1) {
      fail<invalid_option>("the option ", key, " must be in [0, 1], not ", quote(in.str()));
    }
    return value;
  }

 private:
  std::map<std::string, std::string> values_;
};

}  // namespace poplar::detail
