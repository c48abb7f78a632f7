#pragma once

#include <doctest/doctest.h>
#include <rapidcheck.h>

#include <cstdlib>
#include <sstream>

/// Checks a RapidCheck property from a fixed seed. `RC_PARAMS`, if set, gives the seed and the count instead.
template <class Property>
void check_property(int count, Property&& property) {
  rc::detail::TestParams parameters = rc::detail::configuration().testParams;
  if (std::getenv("RC_PARAMS") == nullptr) parameters = {.seed = 1, .maxSuccess = count};
  const rc::detail::TestResult result =
      rc::detail::checkTestable(std::forward<Property>(property), rc::detail::TestMetadata(), parameters);
  std::ostringstream message;
  rc::detail::printResultMessage(result, message);
  CHECK_MESSAGE(result.template is<rc::detail::SuccessResult>(), message.str());
}
