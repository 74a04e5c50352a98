# shellcheck shell=bash
# A running initiator follows the kernel's target: sizes, namespaces, ANA states and paths.
source nvmet.sh

NQN=nqn.2014-08.org.example:changes
configure subsystems/$NQN attr_allow_any_host=1
add_namespace $NQN 1 1.img 8M 512
add_namespace $NQN 2 2.img 2M 4096
for port in 4421 4422; do
	add_port $port
	offer $port $NQN
done

# ---- Namespaces, as seen through `ripstop serve` ----

serve "$(uri 4421 $NQN nsid=2)"
relayed=$(uri 4420 "$nqn")
second=subsystems/$NQN/namespaces/2
logged() { eventually grep -q "namespace 2 of $NQN $1" serve.log; }
round_trip() { # MIB
	scramble out.img "$1"
	ripstop copy --force --verify out.img "$relayed" >/dev/null
	cmp out.img 2.img
}

step "a resize"
round_trip 2
truncate -s 3M 2.img
losetup --set-capacity "$(<"$NVMET/$second/device_path")"
configure $second revalidate_size=1
logged 'has 3145728 bytes now'
prints '^ +size +3 MiB$' -- ripstop identify "$relayed"
round_trip 3

step "another namespace comes and goes"
add_namespace $NQN 7 7.img 1M 512
prints '^ +nsid +7$' -- ripstop identify "$(uri 4421 $NQN)"
configure subsystems/$NQN/namespaces/7 enable=0
fails_with 'there is no namespace 7' ripstop identify "$(uri 4421 $NQN nsid=7)"
round_trip 3

step "the namespace goes and comes back"
configure $second enable=0
logged 'has gone'
configure $second enable=1
logged 'is back'
round_trip 3

step "another disk takes its place, and is not written"
configure $second enable=0 device_uuid=11111111-2222-4333-8444-555555555555 enable=1
logged 'is another disk now'
cp 2.img before.img
scramble out.img 3
fails_with 'cannot write' ripstop copy --force out.img "$relayed"
cmp before.img 2.img
# Its last flush has no disk to go to.
not stop_server

# ---- Paths, as seen by `ripstop perf` ----

ana() { configure "ports/$1/ana_groups/1" ana_state="$2"; } # PORT STATE
both=$(uri 4421 $NQN path=127.0.0.1:4422)

# I/O arrives at one port, and at the same time none at the other.
uses_only() { # PORT OTHER
	local before
	before=$(received "$2")
	await_io "$1"
	(($(received "$2") - before < 4096))
}
# The latest live line is beyond the first COUNT, and shows no I/O.
is_waiting() { # COUNT
	is_verifying
	tail -n "+$(($1 + 1))" perf.log | tail -n 1 | grep -q ' 0 IOPS'
}

step "I/O starts on the optimized path, which is not the first"
ana 4421 non-optimized
prints '^ +ana states +non-optimized, optimized$' -- ripstop identify "$both"
start_verifying "$both"
eventually uses_only 4422 4421

step "it follows ANA to the other path, and back"
ana 4421 optimized
ana 4422 non-optimized
eventually uses_only 4421 4422
ana 4421 inaccessible
eventually uses_only 4422 4421

for state in inaccessible change; do
	step "it waits while one path is inaccessible and the other's state is '$state'"
	ana 4422 $state
	eventually is_waiting "$(wc -l <perf.log)"
	ana 4422 optimized
	eventually uses_only 4422 4421
done
not grep 'lost the path' perf.log

step "the path in use is lost"
ana 4421 non-optimized
withdraw 4422 $NQN
eventually grep -q 'lost the path to 127.0.0.1:4422' perf.log
await_io 4421

step "it returns, and is preferred again"
offer 4422 $NQN
eventually uses_only 4422 4421
stop_verifying
