#pragma once

#include "cli/options.h"

/// The commands of docs/command-line.md. Each prints its result, or throws.
namespace kiln::cli {

void run_command(const Options& options);

void emit_command(const Options& options);
void export_command(const Options& options);
void grad_command(const Options& options);
void explain_command(const Options& options);

void check_command(const Options& options);
void bench_command(const Options& options);
void tune_command(const Options& options);

void ops_command(const Options& options);
void devices_command(const Options& options);
void cache_command(const Options& options);

}  // namespace kiln::cli
