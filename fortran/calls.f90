! Checks the interfaces of the module that examples/heat.f90 does not use.
program calls
    use toroid
    implicit none
    type(c_ptr) :: ep, team, halo
    type(am_buf) :: mine(1), inbox
    type(am_buf), allocatable :: ids(:)
    type(am_event) :: event
    type(am_block) :: block
    integer(c_int), volatile, target :: cells(4)
    integer(c_int) :: me, next, previous, dims(3), coords(3), word(1)
    integer(c_size_t), parameter :: cell = 4

    call am_check(am_init(ep))
    me = am_rank(ep)
    next = am_neighbor(ep, 0, 1)
    previous = am_neighbor(ep, 0, -1)
    call am_dims(ep, dims)
    call am_check(am_coords(ep, me, coords))
    if (product(dims) /= am_size(ep)) error stop 'extents'
    if (coords(1) + dims(1)*coords(2) /= me) error stop 'coordinates'

    cells = [me, -1, -1, -1]
    allocate (ids(0:am_size(ep) - 1))
    call am_check(am_register(ep, c_loc(cells), 2*cell, AM_PBUF, mine(1)))
    call am_check(am_allgather(ep, mine, ids, c_sizeof(mine)))
    call am_check(am_put(ep, c_loc(cells), cell, ids(next), cell, 7_c_int64_t, AM_NO_LOCAL_EVENT))
    call am_check(am_wait_event(ep, event, AM_FOREVER))
    if (event%kind /= AM_EVENT_WRITTEN .or. event%peer /= previous .or. event%tag /= 7) error stop 'event'
    if (any(event%buf%bits /= mine(1)%bits) .or. event%offset /= cell .or. event%len /= cell) error stop 'range'

    call am_check(am_register(ep, c_loc(cells(4)), cell, AM_SBUF, inbox))
    call am_check(am_barrier(ep))
    call am_check(am_get(ep, c_loc(cells(3)), cell, ids(next), 0_c_int64_t, 0_c_int64_t, AM_NO_LOCAL_EVENT + AM_NO_REMOTE_EVENT))
    call am_check(am_send(ep, c_loc(cells), cell, previous, 0_c_int64_t, AM_NO_LOCAL_EVENT))
    call am_check(am_flush(ep))
    call am_check(am_wait_event(ep, event, AM_FOREVER))
    if (event%kind /= AM_EVENT_RECEIVED .or. any(cells /= [me, previous, next, next])) error stop 'transfers'
    call am_check(am_barrier(ep))
    call am_check(am_unregister(ep, mine(1)))

    call am_check(am_halo_from_faces(ep, c_loc(cells), 4*cell, [am_face(next, 0, cell)], 1_c_size_t, &
                                     [am_face(previous, 2*cell, cell)], 1_c_size_t, halo))
    call am_check(am_halo_release(halo))
    call am_check(am_halo_start(halo))
    call am_check(am_halo_wait(halo))
    call am_halo_free(halo)
    if (cells(3) /= previous) error stop 'faces'

    call am_check(am_team_split(am_world(ep), 0, -me, team))
    word = me
    call am_check(am_broadcast(team, word, cell, 0))
    call am_check(am_team_barrier(team))
    if (word(1) /= am_team_size(team) - 1) error stop 'broadcast'
    if (am_team_index(team) /= word(1) - me) error stop 'team'
    call am_team_free(team)

    if (am_lattice_block(ep, am_lattice(dims=6), block) /= AM_EINVAL) error stop 'status'
    if (index(am_error_text(), 'dimensions') == 0) error stop 'error text'
    call am_check(am_finalize(ep))
end program
