# How the parts of tools/mpi-matrix start two ranks in the guest. That script sets `build` and the
# prefixes `openmpi5` and `mvapich`.
# shellcheck shell=bash disable=SC2034,SC2154

memfeed=("$build/cli/memfeed" run --cache-verbs --)
programs=$build/test/mpi
failures=0

# [binding=core] launch MPI-TRANSPORT stock|off|memfeed glibc|tcmalloc|jemalloc COMMAND...
launch() {
  local mpi=${1%-*} transport=${1#*-} starter rank=(env)
  case $mpi in
    openmpi4) starter=(mpirun.openmpi) ;;
    openmpi5) starter=("$openmpi5/bin/mpirun") ;;
    mvapich) starter=("$mvapich/bin/mpiexec" -launcher fork) ;;
    mpich) starter=(mpiexec.mpich -launcher fork) ;;
  esac
  # Ranks on one node must be kept from shared memory, so that they use the device.
  case $1 in
    openmpi*) starter+=(--allow-run-as-root --oversubscribe --mca btl self) ;;&
    openmpi*-ucx) starter+=(--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any) ;;
    openmpi*-ofi) starter+=(--mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include 'verbs;ofi_rxm') ;;
    *) rank+=(MPIR_CVAR_NOLOCAL=1 "MPIR_CVAR_CH4_NETMOD=$transport") ;;
  esac
  case $transport in
    ucx) rank+=('UCX_TLS=rc_verbs,ud_verbs,self' UCX_NET_DEVICES=rxe0:1 UCX_UD_VERBS_ETH_DGID_CHECK=n) ;;
    ofi) rank+=('FI_PROVIDER=verbs;ofi_rxm' FI_UNIVERSE_SIZE=4) ;;
  esac
  # Each allocator is told to give freed pages back at once.
  case $3 in
    glibc) rank+=(MALLOC_MMAP_THRESHOLD_=131072) ;;
    tcmalloc) rank+=(LD_PRELOAD=libtcmalloc_minimal.so.4 TCMALLOC_AGGRESSIVE_DECOMMIT=1) ;;
    jemalloc) rank+=(LD_PRELOAD=libjemalloc.so.2 'MALLOC_CONF=dirty_decay_ms:0,muzzy_decay_ms:0') ;;
  esac
  case $2 in
    off) rank+=(UCX_MEM_EVENTS=no FI_MR_CACHE_MAX_COUNT=0 OMPI_MCA_memory=^patcher) ;;
    memfeed) rank+=("${memfeed[@]}") ;;
  esac
  timeout --kill-after 10 "${job_seconds:-150}" "${starter[@]}" --bind-to "${binding:-none}" \
    -np 2 "${rank[@]}" "${@:4}" </dev/null
}

fail() {
  echo "FAILED: $*"
  failures=$((failures + 1))
}
