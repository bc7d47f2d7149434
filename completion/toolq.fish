# Completion for fish. The program knows its own words; where it offers none, file names are completed.

function __toolq_offers
    set -l words (commandline -opc)
    set -l program (string replace -r '^~/' $HOME/ -- $words[1])
    set -l current (commandline -ct)
    type -q $program; and $program --complete $words[2..] "$current" 2>/dev/null | string match '*'
end

complete -c toolq -n '__toolq_offers >/dev/null' -f -a '(__toolq_offers)'
