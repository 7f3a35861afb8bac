// Defining functions that take the place of another library's.
#pragma once

#define EXPORT_AS(symbol) __asm__(#symbol) __attribute__((visibility("default")))

/// Starts the definition of `replaced_NAME`, which is exported as NAME.
#define REPLACE(result, name, parameters)            \
  result replaced_##name parameters EXPORT_AS(name); \
  result replaced_##name parameters

/// Exports the replacement of `name` as `symbol` too.
#define ALSO_REPLACE(symbol, name) __asm__(".globl " #symbol "\n.set " #symbol ", " #name)
