#pragma once

#include <initializer_list>
#include <map>
#include <string>
#include <utility>

namespace poplar {

/// Options by name. Whatever takes them throws `invalid_option` for one that it does not know.
class OptionFlags {
 public:
  using OptionFlag = std::pair<const std::string, std::string>;
  using iterator = std::map<std::string, std::string>::const_iterator;

  OptionFlags() = default;
  OptionFlags(std::initializer_list<OptionFlag> flags) { set(flags); }

  void set(const std::string& key, const std::string& value) { flags_[key] = value; }
  void set(std::initializer_list<OptionFlag> flags) {
    for (const OptionFlag& flag : flags) set(flag.first, flag.second);
  }

  iterator begin() const { return flags_.begin(); }
  iterator end() const { return flags_.end(); }

 private:
  std::map<std::string, std::string> flags_;
};

}  // namespace poplar
