// What the scheduler shows on the terminal.

#ifndef TINE_EXAMPLES_DEMOS_SCHEDULER_TABLE_H_
#define TINE_EXAMPLES_DEMOS_SCHEDULER_TABLE_H_

#include <string>
#include <string_view>
#include <vector>

#include "tine/examples/demos/scheduler/jobs.h"
#include "tine/examples/demos/scheduler/loop.h"

namespace scheduler {

// Escapes whatever a terminal would obey instead of showing.
std::string Printable(std::string_view text);

// One line on a job's latest attempt, and the tail of its log if it failed.
std::string FormatNews(const Job& job, const Result& result);

// A row for each job, and a line of totals.
std::string FormatTable(const std::vector<Job>& jobs,
                        const std::vector<Result>& results);

}  // namespace scheduler

#endif  // TINE_EXAMPLES_DEMOS_SCHEDULER_TABLE_H_
