! Diffuses a sine wave on a periodic plane, and compares it with the exact answer.
!
!   gfortran $(pkg-config --variable=includedir toroid)/toroid.f90 heat.f90 -o heat $(pkg-config --libs toroid)
!   toroid run -n 6 -- ./heat
program heat
    use toroid
    implicit none
    integer, parameter :: edge = 48, steps = 100
    real(c_double), parameter :: k = 2*acos(-1d0)/edge
    type(c_ptr) :: ep, memory, halo
    type(am_lattice) :: lattice
    type(am_block) :: block
    real(c_double), pointer, contiguous, asynchronous :: flat(:), u(:, :)
    real(c_double), allocatable :: wave(:, :)
    real(c_double) :: worst(1)
    integer :: nx, ny, x, y, step

    call am_check(am_init(ep))
    lattice = am_lattice(dims=2, extents=[edge, edge, 0, 0, 0], element=8, depth=[1, 1, 0, 0, 0])
    call am_check(am_lattice_block(ep, lattice, block))
    call am_check(am_alloc(ep, block%bytes, memory))
    call am_check(am_halo_create(ep, lattice, memory, halo))

    nx = block%extents(1)
    ny = block%extents(2)
    call c_f_pointer(memory, flat, [(nx + 2)*(ny + 2)])
    u(0:nx + 1, 0:ny + 1) => flat
    allocate (wave(nx, ny))
    do concurrent(x=1:nx, y=1:ny)
        wave(x, y) = sin(k*(block%origin(1) + x))*sin(k*(block%origin(2) + y))
    end do
    u(1:nx, 1:ny) = wave

    do step = 1, steps
        call am_check(am_halo_start(halo))
        call am_check(am_halo_wait(halo))
        u(1:nx, 1:ny) = (u(0:nx - 1, 1:ny) + u(2:nx + 1, 1:ny) + u(1:nx, 0:ny - 1) + u(1:nx, 2:ny + 1))/4
    end do

    call am_check(am_allreduce(am_world(ep), [maxval(abs(u(1:nx, 1:ny) - cos(k)**steps*wave))], worst, &
                               1_c_size_t, AM_DOUBLE, AM_MAX))
    if (.not. worst(1) < 1d-12) error stop 'the wave is wrong'
    if (am_rank(ep) == 0) print '(a, es8.1)', 'the largest error is', worst
    call am_halo_free(halo)
    call am_check(am_free(ep, memory))
    call am_check(am_finalize(ep))
end program
