# Turns the Markdown that docs/ uses into man(7). General converters keep a table as a grid, which is unreadable at
# 80 columns; here each row becomes a tagged paragraph.

# Makes roff print the text as it is.
function literal(text,    out, c, i) {
    for (i = 1; i <= length(text); i++) {
        c = substr(text, i, 1)
        out = out (c in escapes ? escapes[c] : c)
    }
    return out
}

# A link becomes its text, followed by the name of the page that it leads to.
function without_links(text,    out, part) {
    while (match(text, /\[[^][]+\]\([^() ]+\)/)) {
        split(substr(text, RSTART + 1, RLENGTH - 2), part, /\]\(/)
        sub(/#.*/, "", part[2])
        out = out substr(text, 1, RSTART - 1) part[1] (part[2] ~ /^[a-z-]+\.md$/ ? " (" part[2] ")" : "")
        text = substr(text, RSTART + RLENGTH)
    }
    return out text
}

# Code and **strong** text become bold. Either may go on in the next line.
function prose(text,    out, mark) {
    text = without_links(text)
    while (match(text, in_code ? "`" : "`|[*][*]")) {
        mark = substr(text, RSTART, RLENGTH)
        out = out span(substr(text, 1, RSTART - 1))
        text = substr(text, RSTART + RLENGTH)
        if (mark == "`")
            in_code = !in_code
        else
            in_strong = !in_strong
        out = out (in_code || in_strong ? "\\fB" : "\\fR")
    }
    return "\\&" out span(text)
}

function span(text) {
    if (in_code)
        return literal(text)
    gsub(/\\/, "\\e", text)
    return text
}

function begin(kind, request) {
    if (block != kind && block != "heading" || request != ".PP")
        print request
    block = kind
}

function split_row(cells) {
    gsub(/\\\|/, SUBSEP)
    sub(/^\| */, "")
    sub(/ *\|$/, "")
    return split($0, cells, / *\| */)
}

function cell(text) {
    gsub(SUBSEP, "|", text)
    return prose(text)
}

# The first cell is the tag, and the meaning follows it. Other cells get a line each, with their column's name.
function row(    cells, count, i) {
    count = split_row(cells)
    print ".TP\n" cell(cells[1])
    for (i = 2; i <= count; i++)
        if (columns[i] == "Meaning")
            print cell(cells[i])
    for (i = 2; i <= count; i++)
        if (columns[i] != "Meaning" && cells[i] != "")
            print ".br\n" cell(columns[i] ": " cells[i])
}

BEGIN {
    escapes["\\"] = "\\e"
    escapes["-"] = "\\-"
    escapes["'"] = "\\(aq"
    escapes["`"] = "\\(ga"
    escapes["^"] = "\\(ha"
    escapes["~"] = "\\(ti"
}

/^```/ && block == "example" { print ".EE\n.RE"; block = ""; next }
/^```/ { begin("example", ".PP"); print ".RS 4\n.EX"; next }
block == "example" { print "\\&" literal($0); next }

/^$/ { if (block != "heading") block = ""; next }
/^#+ / {
    is_minor = length($1) > 2
    sub(/^#+ /, "")
    gsub(/`/, "")
    begin("heading", is_minor ? ".SS " $0 : ".SH " toupper($0))
    next
}

/^\|-/ { next }
/^\|/ && block == "table" { row(); next }
/^\|/ { split_row(columns); block = "table"; next }

/^- / { begin("text", ".IP \\(bu 2"); $1 = "" }
/^[0-9]+\. / { begin("text", ".IP " $1 " 4"); $1 = "" }
{ begin("text", ".PP"); sub(/^ +/, ""); print prose($0) }
