#pragma once

namespace memfeed::verbs {

// Whether the object that holds `address` itself exports `name`. It leaves dlerror alone.
bool object_exports(const void* address, const char* name);

}  // namespace memfeed::verbs
