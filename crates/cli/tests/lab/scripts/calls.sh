# shellcheck shell=bash
# The kernel's host against a target that `ripstop rpc` sets up and changes.
source lib.sh
modprobe nvme-tcp

MAIN=nqn.2016-06.io.spdk:main OTHER=nqn.2016-06.io.spdk:other
UUID=6f1a2b3c-0000-4000-8000-0123456789ab NGUID=00112233445566778899aabbccddeeff EUI=0123456789abcdef
# A controller that loses its connections stays down, so none can hide a loss by reconnecting.
PATIENT=keep_alive_tmo=120,reconnect_delay=600

has_size() { find_namespace "$1" && (($(blockdev --getsize64 "$namespace") == $2 << 20)); } # ID MIB

# Connects, and prints the controller. nvme-cli takes a second host at one address for a duplicate.
connect_as() { # HOST_DIGIT PORT NQN
	local reply
	be_host "$1"
	{
		echo "transport=tcp,traddr=127.0.0.1,trsvcid=$2,nqn=$3,hostnqn=${as[1]},hostid=${as[3]},$PATIENT" >&0 &&
			read -r reply
	} <>/dev/nvme-fabrics || return
	reply=${reply%,*}
	echo "nvme${reply#instance=}"
}
declare -A controllers
join() { controllers[$1]=$(connect_as "${@:2}"); } # NAME HOST_DIGIT PORT NQN
is_refused() { # HOST_DIGIT PORT NQN KERNEL_MESSAGE
	not connect_as "${@:1:3}" 2>/dev/null
	prints "$4" -- dmesg
}
is_down() { [[ $(controller_attribute state) != live ]]; }
# This controller loses its connections, and each of the others still answers.
only_loses() { # NAME
	local name
	controller=${controllers[$1]}
	eventually is_down
	disconnect
	unset "controllers[$1]"
	for name in "${!controllers[@]}"; do
		controller=${controllers[$name]}
		nvme id-ctrl "/dev/$controller" >/dev/null
		same "$name $(controller_attribute state)" "$name live"
	done
	await_progress
}

# Each of these prints a line for each controller of a subsystem: ID, host NQN, host ID, queues.
kernel_controllers() { # NQN
	local folder
	for folder in /sys/class/nvme/*; do
		[[ $(<"$folder/subsysnqn") != "$1" ]] || paste "$folder"/{cntlid,hostnqn,hostid,queue_count}
	done | sort
}
target_controllers() { # NQN
	rpc nvmf_subsystem_get_controllers "$1" |
		jq -r '.[] | [.cntlid, .hostnqn, .hostid, .num_io_qpairs] | @tsv' | sort
}

truncate -s 16M busy.img growing.img
serve_calls -m 0x3
calls <<-END
	nvmf_create_transport -t tcp -q 32 -m 1 -c 8192 -i 65536 --no-c2h-success
	bdev_aio_create $PWD/busy.img Busy 512
	nvmf_create_subsystem $MAIN -s SERIAL-7 -d "A model" --min-cntlid 700 --max-cntlid 710
	nvmf_subsystem_add_ns $MAIN Busy --uuid $UUID --nguid $NGUID --eui64 $EUI
	nvmf_subsystem_add_host $MAIN ${HOST}1
	nvmf_subsystem_add_listener $MAIN -t tcp -a 127.0.0.1 -s 4420
END
join main 1 4420 $MAIN
await_disk $MAIN
id=$(controller_attribute cntlid)

step "identities"
prints '^sn +: SERIAL-7 +$' '^mn +: A model +$' -- nvme id-ctrl "/dev/$controller"
((id >= 700 && id <= 710))
prints "^nguid +: $NGUID\$" "^eui64 +: $EUI\$" -- nvme id-ns "$disk"
prints "^uuid +: $UUID\$" "^nguid +: $NGUID\$" "^eui64 +: $EUI\$" -- nvme ns-descs "$disk"

step "the transport's options"
# Left alone, the kernel takes a queue of 128 entries for each of its CPUs.
same "$(controller_attribute sqsize)" 31
same "$(controller_attribute queue_count)" 2
same "$(disk_attribute queue/max_hw_sectors_kb)" 64
prints "^ioccsz +: $(((64 + 8192) / 16))\$" -- nvme id-ctrl "/dev/$controller"

step "load on namespace 1, until the end"
start_load 16m

step "namespaces are added"
calls <<-END
	bdev_null_create Null 8 4096
	nvmf_subsystem_add_ns $MAIN Null
	bdev_aio_create $PWD/growing.img Growing 512
	nvmf_subsystem_add_ns $MAIN Growing --nsid 9
END
eventually has_size 2 8
same "$(blockdev --getss "$namespace")" 4096
eventually has_size 9 16
await_progress

step "they grow"
calls <<<'bdev_null_resize Null 24'
eventually has_size 2 24
truncate -s 32M growing.img
calls <<<'bdev_aio_rescan Growing'
eventually has_size 9 32
disk=$namespace write_block 65535 last-block
same "$(tail -c 512 growing.img | tr -d ' ')" last-block
await_progress

step "they are removed, one by itself and one with its device"
calls <<<"nvmf_subsystem_remove_ns $MAIN 2"
eventually lacks_namespace 2
has_size 9 32
calls <<<'bdev_aio_delete Growing'
eventually lacks_namespace 9
await_progress

step "a referral"
calls <<-END
	nvmf_subsystem_add_listener discovery -t tcp -a 127.0.0.1 -s 8009
	nvmf_discovery_add_referral -t tcp -a 127.0.0.9 -s 8010
END
discovered() {
	be_host 1
	nvme discover -t tcp -a 127.0.0.1 -s 8009 "${as[@]}" --output-format json |
		jq -r '.records[] | select(.trsvcid != "8009") | "\(.subtype) \(.subnqn) \(.traddr):\(.trsvcid)"' | sort
}
same "$(discovered)" "discovery subsystem referral nqn.2014-08.org.nvmexpress.discovery 127.0.0.9:8010
nvme subsystem $MAIN 127.0.0.1:4420"
calls <<<'nvmf_discovery_remove_referral -t tcp -a 127.0.0.9 -s 8010'
same "$(discovered)" "nvme subsystem $MAIN 127.0.0.1:4420"

step "controllers and queues are listed as the kernel has them"
calls <<-END
	nvmf_subsystem_add_host $MAIN ${HOST}2
	nvmf_subsystem_add_listener $MAIN -t tcp -a 127.0.0.1 -s 4421
	nvmf_create_subsystem $OTHER --allow-any-host
	nvmf_subsystem_add_listener $OTHER -t tcp -a 127.0.0.1 -s 4421
END
# Each removal below leaves a controller that shares a host, a port or a subsystem with its victim.
join second-host 2 4420 $MAIN
join second-port 1 4421 $MAIN
join other 2 4421 $OTHER
for nqn in $MAIN $OTHER; do
	same "$(target_controllers "$nqn")" "$(kernel_controllers "$nqn")"
	rpc nvmf_subsystem_get_qpairs "$nqn" >"$nqn.queues"
	same "$(jq -r '.[] | "\(.cntlid) \(.hostnqn) \(.qid)"' "$nqn.queues" | sort)" \
		"$(kernel_controllers "$nqn" | awk '{ for (id = 0; id < $4; id++) print $1, $2, id }')"
done
same "$(jq -r '.[] | [.listen_address, .peer_address | "\(.traddr):\(.trsvcid)"] | join(" ")' ./*.queues | sort)" \
	"$(ss -Htn state established 'sport = :4420 or sport = :4421' | awk '{ print $3, $4 }' | sort)"

step "a host is removed"
calls <<<"nvmf_subsystem_remove_host $MAIN ${HOST}2"
only_loses second-host
is_refused 2 4420 $MAIN "is not allowed, hostnqn: ${HOST}2"

step "a listener is removed, from a port that stays open"
calls <<<"nvmf_subsystem_remove_listener $MAIN -t tcp -a 127.0.0.1 -s 4421"
only_loses second-port
is_refused 1 4421 $MAIN "Invalid Data Parameter, subsysnqn \"$MAIN\""

step "a subsystem is removed, with the last listener of that port"
calls <<<"nvmf_delete_subsystem $OTHER"
only_loses other
is_refused 2 4421 $OTHER 'failed to connect socket: -111'

step "the load met no error, and its controller never reconnected"
stop_load
same "$(controller_attribute cntlid)" "$id"
same "$(target_controllers $MAIN)" "$(kernel_controllers $MAIN)"
not grep "$controller: .*error recovery" <(dmesg)
disconnect
stop_server
