#!/bin/sh
# Prints the assembly for one module's entry points, each a jump into rcgate-versitygw.o.
#
#   entries.sh OBJECT PREFIX MODULE VERSION >OUTPUT.S
#
# Each archive has that object and one module's entry points. So a linker takes the object once,
# however many of the archives it is given, and no archive defines a name of another module's,
# which may still be versitygw's own.
set -eu
names=$(nm --extern-only --defined-only "$1" | sed -n "s/.* rcgate_\\($2.*\\)/\\1/p")
[ -n "$names" ] || { echo "entries.sh: $1 has no function for $2" >&2 && exit 1; }

cat <<END
#ifdef __x86_64__
#define JUMP jmp
#else
#define JUMP b
#endif
.section .note.GNU-stack, "", %progbits
.text
END
for name in $names; do
    cat <<END
.balign 8
.globl $name
.type $name, %function
.hidden rcgate_$name
$name: JUMP rcgate_$name
.size $name, . - $name
END
done
# For `swap --check`. In their section, it is in a program exactly when the entry points are.
echo ".asciz \"@(#)rcgate $4 as $3\""
