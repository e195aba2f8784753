# Writes a weak, do-nothing C++ definition of each public function of one library. A real one replaces it at the link.
#
#   PREPROCESSED_HEADERS | awk -v library=NAME -v prefix=REGEX -v status=N -v extra_names=LIST -f generate.awk
#
# `prefix` matches the library's function names and `status` is what its stubs return.

function words(count, type,    i, list) {
    for (i = 1; i <= count; i++) list = list (i > 1 ? ", " : "") type "a" i
    return list
}

function define(name, result, parameters, body) {
    if (name in defined) return
    defined[name] = 1
    print "STUB " result " " name "(" parameters ") { " body " }"
}

# How many of a declaration's parameters travel as integers or pointers.
function integer_parameters(declaration,    parts, total, count, i) {
    count = total = split(declaration, parts, ",")
    for (i = 1; i <= total; i++) if (parts[i] ~ /(float|double|Complex) +[A-Za-z_0-9]+ *$/) count--
    return count
}

function stub(name, declaration,    base, count) {
    if (name ~ /_pt(sz|ds)$/) {
        # A per-thread twin has its own address, and does what the plain function does.
        base = substr(name, 1, length(name) - 5)
        stub(base, declaration)
        define(name, "Word", words(12, "Word "), "return forward(" base ", " words(12, "") ");")
    } else if (name in refused) {
        define(name, "Word", "", "return " refused[name] ";")
    } else if (declaration ~ /^[^(]*const +char *\*/) {
        define(name, "const char*", "", "return \"error on the simulated card\";")
    } else if (name ~ /^cu(dnn|sparse|solverDn)Create.|^cublasLt.+Create$/) {
        define(name, "Word", "void** out", "*out = &descriptor; return 0;")
    } else if (name ~ /Size|MakePlan/ && match(declaration, /, *(size_t|int) *\* *[A-Za-z_0-9]+ *\) *$/)) {
        # Nothing needs a workspace.
        base = substr(declaration, RSTART) ~ /size_t/ ? "Word" : "int"
        count = integer_parameters(declaration)
        define(name, "Word", words(count, "Word "), "if (a" count ") *(" base "*)a" count " = 0; return 0;")
    } else {
        define(name, "Word", "", "return " status ";")
    }
}

function read_extra_names(    list, i, parts) {
    for (i = split(extra_names, list, " "); i > 0; i--) {
        if (split(list[i], parts, "=") == 2) refused[parts[1]] = parts[2]
        extra[parts[1]] = 1
    }
}

# cudaTypedefs.h names each version of each driver function. The nth oldest is exported with the suffix _vn.
function read_typedef(type,    name, version) {
    match(type, /_v[0-9]+(_pt..)?$/)
    name = substr(type, 1, RSTART - 1)
    version = substr(type, RSTART + 2)
    if (version ~ /_pt/) twin[name] = substr(version, length(version) - 4)
    else if (!((name, version) in seen)) versions[name] = versions[name] " " version
    seen[name, version] = 1
}

function write_entry_points(    name, list, count, i, j, rank, symbol, table) {
    for (name in versions) {
        count = split(versions[name], list, " ")
        for (i = 1; i <= count; i++) {
            rank = 1
            for (j = 1; j <= count; j++) if (list[j] + 0 < list[i] + 0) rank++
            symbol = name (rank > 1 ? "_v" rank : "")
            stub(symbol twin[name], "")
            table = table "{\"" name "\", " list[i] ", (void*)" symbol ", "
            table = table (twin[name] != "" ? "(void*)" symbol twin[name] : "nullptr") "},\n"
        }
    }
    if (table == "") return
    print "#include \"tools/sim/driver/entry_points.hpp\""
    print "const cuguard::sim::EntryPoint cuguard::sim::entry_points[] = {\n" table "{}};"
}

BEGIN {
    RS = ";"
    read_extra_names()
    print "#define STUB extern \"C\" __attribute__((weak, visibility(\"default\")))"
    print "using Word = unsigned long;\n[[maybe_unused]] static char descriptor;"
    print "template <class F, class... A> static Word forward(F* f, A... a) { return ((Word(*)(A...))(void*)f)(a...); }"
}

{
    gsub(/\n/, " ")
    gsub(/__attribute__ *\(\(([^()]|\([^()]*\))*\)\)/, "")
    if (match($0, /\*PFN_cu[A-Za-z0-9_]+_v[0-9]+(_pt..)?\)/)) {
        if (library == "cuda") read_typedef(substr($0, RSTART + 5, RLENGTH - 6))
    } else if ($0 !~ /(^|[ {}])(typedef|static|return) / && match($0, "[ *]" prefix "[A-Za-z0-9_]* *\\(")) {
        name = substr($0, RSTART + 1, RLENGTH - 2)
        sub(/ +$/, "", name)
        stub(name, $0)
    }
}

END {
    write_entry_points()
    for (name in extra) stub(name, "")
}
