# Turns the text of `toolq COMMAND --help` into Markdown: its usage lines, its description, and a table of options.

function end_row() {
    if (option != "")
        print "| `" option "` |" meaning " |"
}

/^Usage: / { print "```" }
/^(Usage: |   or: |       )toolq / { print substr($0, 8); in_usage = 1; next }
in_usage { print "```"; in_usage = 0 }

match($0, /^ +(-[a-zA-Z], )?--[a-z-]+( [A-Z][A-Z_]*)?/) {
    if (option == "")
        print "| Option | Meaning |"
    end_row()
    option = substr($0, 1, RLENGTH)
    sub(/^ +/, "", option)
    meaning = ""
    $0 = substr($0, RLENGTH + 1)
}
option == "" { print; next }
{ gsub(/\|/, "\\|"); sub(/^ */, " "); meaning = meaning $0 }

END { end_row(); print "" }
