#!/bin/bash
# Gives the lab RPMs that hold files, stand-ins for dnf and dconf, and a policy for the real semodule.
set -euo pipefail
umask 022
mkdir -p /opt/managers/{all,repo} && cd /opt/managers

# package NAME VERSION [HEADER]: a program, a file of that version alone, and a settings file.
package() {
    cat >"$1.spec" <<END
Name: $1
Version: $2
Release: 1
Summary: Test
License: none
BuildArch: noarch
AutoReqProv: no
${3:-}
%description
%install
mkdir -p %{buildroot}/usr/lib/$1 %{buildroot}/etc/$1
printf '\\0$2' >%{buildroot}/usr/lib/$1/program
echo $2 >%{buildroot}/usr/lib/$1/only-in-$2
printf 'level = $2\\n' >%{buildroot}/usr/lib/$1/defaults
printf 'name = $1\\naudit = off\\n' >%{buildroot}/etc/$1/settings
%files
/usr/lib/$1
%dir /etc/$1
%config(noreplace) /etc/$1/settings
END
    rpmbuild --quiet -bb -D "_topdir $PWD/build" -D "_rpmdir $PWD/all" -D '__os_install_post %{nil}' \
        -D '_rpmfilename %%{NAME}-%%{VERSION}.rpm' "$1.spec" >/dev/null
}
package demo 1
package demo 2
package demo-user 1 'Requires: demo'
cp all/demo-1.rpm all/demo-user-1.rpm repo/

install -m 755 /dev/stdin /usr/local/sbin/dnf <<'END'
#!/bin/bash
# It installs the newest version in /opt/managers/repo. Other packages are the lab's own.
[[ $* == *demo* ]] || exec /usr/bin/dnf "$@"
for word in "${@:2}"; do [[ $word == -* ]] || names+=("$word"); done
for name in "${names[@]}"; do files+=("$(ls /opt/managers/repo/"$name"-[0-9].rpm | tail -1)"); done
case $1 in
    remove) exec rpm --erase "${names[@]}" ;;
    downgrade) exec rpm -U --oldpackage /opt/managers/repo/"${names[0]%-1.noarch}".rpm ;;
    *) exec rpm -U "${files[@]}" ;;
esac
END

install -m 755 /dev/stdin /usr/local/sbin/dconf <<'END'
#!/bin/sh
cat /etc/dconf/db/site.d/* | gzip >/etc/dconf/db/site
END

cat >base.cil <<'END'
(class process (transition dyntransition)) (class file (read)) (classorder (process file))
(sid kernel) (sidorder (kernel)) (mls true) (handleunknown allow)
(sensitivity s0) (sensitivityorder (s0)) (category c0) (categoryorder (c0))
(sensitivitycategory s0 (c0)) (user system_u) (role object_r) (type base_t)
(userrole system_u object_r) (roletype object_r base_t)
(userlevel system_u (s0)) (userrange system_u ((s0) (s0 (c0))))
(selinuxuserdefault system_u ((s0) (s0))) (userprefix system_u user)
(sidcontext kernel (system_u object_r base_t ((s0) (s0))))
(filecon "/.*" any (system_u object_r base_t ((s0) (s0))))
(allow base_t self (file (read)))
END
for name in old fixed later; do
    echo "(type ${name}_t) (allow ${name}_t base_t (file (read)))" >$name.cil
done
echo '(allow fixed_t self (file (read)))' >leaning.cil

# What `semanage fcontext -a` asks of libsemanage.
install -m 755 /dev/stdin /usr/local/sbin/add-fcontext <<'END'
#!/usr/bin/python3
import sys
from ctypes import CDLL, byref, c_void_p

lib, path = CDLL("libsemanage.so.2"), sys.argv[1].encode()
lib.semanage_handle_create.restype = c_void_p
handle = c_void_p(lib.semanage_handle_create())
key, entry, context = c_void_p(), c_void_p(), c_void_p()
lib.semanage_select_store(handle, b"targeted", 1)
for status in (
    lib.semanage_connect(handle),
    lib.semanage_begin_transaction(handle),
    lib.semanage_context_from_string(handle, b"system_u:object_r:base_t:s0", byref(context)),
    lib.semanage_fcontext_create(handle, byref(entry)),
    lib.semanage_fcontext_set_expr(handle, entry, path),
    lib.semanage_fcontext_set_con(handle, entry, context),
    lib.semanage_fcontext_key_create(handle, path, 0, byref(key)),
    lib.semanage_fcontext_modify_local(handle, key, entry),
    lib.semanage_commit(handle),
):
    assert status >= 0
END
mkdir -p /etc/selinux/targeted/{policy,contexts/files}
semodule -s targeted -i base.cil -i old.cil
