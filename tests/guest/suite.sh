# Brings the cards up as an administrator would, then uses them as an ordinary user.
first=0000:01:00.0
second=0000:02:00.0
serial=0000:02:00.1
# The tests of the cache of pins need it on, whatever the kernel.
export TOROID_KEEP_PINS=1

as_user() {
    echo "\$ $*"
    su user -c "$*"
}

# says STATUS TEXT COMMAND...: the command ends with that status, and its output matches TEXT.
says() {
    expected=$1 text=$2
    shift 2
    status=0
    "$@" >/tmp/output 2>&1 || status=$?
    [ $status = "$expected" ] && grep -q -e "$text" /tmp/output && echo "ok: $text" && return
    cat /tmp/output
    echo "expected status $expected and '$text', and got status $status"
    return 1
}

ping='toroid bench pingpong --sizes 8 --time 10ms'

says 0 'direct fabric' as_user $ping
says 1 "cure: run .sudo toroid card bind $first" as_user toroid doctor
says 1 "0000:0.* is bound to no driver.*toroid card bind" as_user $ping --fabric vfio
says 1 'only root' as_user toroid card bind
says 1 "$serial is not a Toroid card" toroid card bind $first $serial
says 0 "$second is bound to vfio-pci" toroid card bind
says 1 "may not open /dev/vfio/.*, for card 0000:0.*chown" as_user $ping
says 0 "$first is bound to vfio-pci" toroid card bind --owner 1000
says 1 "$second is in IOMMU group .* with $serial, which serial drives.*$serial/driver/unbind" as_user $ping
echo $serial >/sys/bus/pci/devices/$serial/driver/unbind
as_user toroid doctor
says 0 "Modelled card.*PCI $second, bound to vfio-pci" as_user toroid info

says 1 'link +y of node . .* has no cable' as_user $ping --torus 1x2x1
says 1 '3 node(s) on this host, and 2 card(s)' as_user $ping -n 3
says 1 'no card with PCI id 1234:5678' env TOROID_PCI_ID=1234:5678 toroid card unbind
says 0 'vfio fabric, 2 ranks on 2x1x1' as_user TOROID_CARDS=$second,$first $ping
says 0 'vfio fabric, 2 ranks on 1x1x1' as_user TOROID_CARDS=$second $ping -n 2 --ranks-per-node 2
as_user toroid bench pingpong --fabric vfio --sizes 8,4K,1M
as_user toroid bench register -n 1 --time 20ms

as_user cards
as_user TOROID_TEST_TARGETS=vfio conformance --test-threads 1 --skip r7_more_buffers

trial='TOROID_TEST_TARGETS=vfio conformance --test-threads 1'
says 101 'stale bytes arrived' as_user TOROID_TEST_BLIND_WATCHER=1 $trial r1_new_bytes
for client in stale-static stale-dynamic "stale-loaded $(dirname "$(realpath /bin/toroid)")/../lib/libtoroid.so"; do
    as_user toroid run -n 2 --fabric vfio -- $client
done
as_user TOROID_FABRIC=vfio toroid mpirun --oversubscribe -n 2 stale-mpi
says 0 'ok. [1-9]' as_user "ulimit -l 64; $trial unowned_memory_and_constants"
says 1 'may pin 16 KiB, and needs .* KiB.*ulimit -l' as_user "ulimit -l 16; $ping"
entries=/sys/module/vfio_iommu_type1/parameters/dma_entry_limit
echo 256 >$entries
says 0 'ok. 1 passed' as_user $trial r7_more_buffers
echo 65535 >$entries

group=/dev/vfio/$(basename "$(readlink /sys/bus/pci/devices/$first/iommu_group)")
says 1 "another process is using card $first" toroid card unbind $first 3<"$group"
says 0 "$second is bound to no driver" toroid card unbind
