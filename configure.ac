AC_INIT([toolq], [0.1.0])
AC_CONFIG_SRCDIR([src/cli/main.c])
AC_CONFIG_AUX_DIR([build-aux])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AM_PROG_AR
AC_PROG_RANLIB

PKG_CHECK_MODULES([DEPS], [libuv libcurl >= 7.80 hiredis libarchive libcrypto libmicrohttpd yaml-0.1 rdkafka >= 1.9])
# Warnings in other people's headers, such as librdkafka's, are not ours to mend.
DEPS_CFLAGS=$(echo " $DEPS_CFLAGS" | sed 's/ -I/ -isystem /g')
PKG_CHECK_MODULES([CHECK], [check], [], [AC_MSG_WARN([`make check' needs the Check library])])
AC_CHECK_HEADER([uthash.h], [], [AC_MSG_ERROR([uthash.h is missing: install uthash-dev])])

# The guest is copied into every container, and musl makes it much smaller.
AC_ARG_VAR([GUEST_CC], [C compiler for the static guest program])
AC_CHECK_PROGS([GUEST_CC], [musl-gcc], [$CC])

# PCRE2 asks little enough of libc that the system's archive links with musl too.
PKG_CHECK_VAR([PCRE2_INCLUDEDIR], [libpcre2-8 >= 10.36], [includedir])
PKG_CHECK_VAR([PCRE2_LIBDIR], [libpcre2-8 >= 10.36], [libdir])
AS_IF([test ! -f "$PCRE2_LIBDIR/libpcre2-8.a"], [AC_MSG_ERROR([libpcre2-8.a is missing: install libpcre2-dev])])

WARNING_CFLAGS="-Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes -Wvla"
AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AS_IF([test "$enable_werror" = yes], [WARNING_CFLAGS="$WARNING_CFLAGS -Werror"])
AC_SUBST([WARNING_CFLAGS])

# A static program cannot carry the sanitizers' runtime, so the guest traps on undefined behaviour instead.
AC_ARG_ENABLE([sanitizers], [AS_HELP_STRING([--enable-sanitizers], [build with ASan and UBSan])])
AS_IF([test "$enable_sanitizers" = yes], [
    SANITIZER_CFLAGS="-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer -g1"
    GUEST_SANITIZER_CFLAGS="-fsanitize=undefined -fsanitize-undefined-trap-on-error"
])
AC_SUBST([SANITIZER_CFLAGS])
AC_SUBST([GUEST_SANITIZER_CFLAGS])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
