// ProcessOptions::stack_traces, in the child: the signal handlers that send the
// stack to the parent as the child dies.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_STACK_REPORT_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_STACK_REPORT_H_

namespace tine::internal {

// The signal by which a parent has its child report its stack and die. By
// default it ends a process too, and dumps no core.
int StackRequestSignal();

// Handles that signal and those of crashes. After a crash's report, the signal
// does what it would have done before.
void ReportStacksFromNowOn();

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_STACK_REPORT_H_
