#pragma once

#include <gtest/gtest.h>

#include <string>

namespace isobatch::testing {

template <typename Error, typename Call>
::testing::AssertionResult throws(const Call& call, const std::string& text) {
  try {
    static_cast<void>(call());
  } catch (const Error& error) {
    if (std::string(error.what()).find(text) != std::string::npos)
      return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure() << "the message is: " << error.what();
  }
  return ::testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace isobatch::testing
