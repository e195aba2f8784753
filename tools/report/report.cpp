#include "tools/report/report.hpp"

#include "tools/common/json.hpp"
#include "tools/common/names.hpp"
#include "tools/report/page.hpp"
#include "tools/report/terminal.hpp"

namespace cuguard {

int report(const ReportOptions& options) {
    const std::vector<std::string> paths = find_traces(options.path);
    const std::vector<Trace> traces = load_traces(paths, Progress(paths).on_read());
    const FrameNamer namer = make_namer();
    if (options.html) write_page(Overview(traces, namer), *options.html, namer);
    if (options.json) print_json(summary_json(traces, namer));
    if (!options.html && !options.json) print_report(Overview(traces, namer), options.all, namer);
    return 0;
}

}  // namespace cuguard
