/* A USB camera, for LD_PRELOAD. The device is an ordinary file, which holds its 16 buffers of 64 x 64 grey pixels.
 * It gives ten frames, of which every fourth is damaged, and then hangs. */
#include <errno.h>
#include <fcntl.h>
#include <linux/videodev2.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SIDE = 64, BYTES = SIDE * SIDE, BUFFERS = 16, FRAMES = 10 };

static int dequeue(int device, struct v4l2_buffer *buffer) {
    static unsigned given;
    if (given == FRAMES) {
        if (!(fcntl(device, F_GETFL) & O_NONBLOCK)) pause();
        errno = EAGAIN;
        return -1;
    }
    usleep(30000);
    buffer->index = given++;
    buffer->bytesused = BYTES;
    buffer->flags = given % 4 ? 0 : V4L2_BUF_FLAG_ERROR;
    buffer->timestamp.tv_usec = given * 30000;
    return 0;
}

int ioctl(int device, unsigned long request, void *argument) {
    struct v4l2_buffer *buffer = argument;
    struct v4l2_pix_format *format = &((struct v4l2_format *)argument)->fmt.pix;
    if (_IOC_TYPE(request) != 'V') return syscall(SYS_ioctl, device, request, argument);
    switch ((unsigned)request) {
    case VIDIOC_QUERYCAP:
        ((struct v4l2_capability *)argument)->capabilities = V4L2_CAP_VIDEO_CAPTURE | V4L2_CAP_STREAMING;
        return 0;
    case VIDIOC_G_FMT:
    case VIDIOC_S_FMT:
        *format = (struct v4l2_pix_format){SIDE, SIDE, V4L2_PIX_FMT_GREY, V4L2_FIELD_NONE};
        return 0;
    case VIDIOC_G_PARM:
        ((struct v4l2_streamparm *)argument)->parm.capture.timeperframe = (struct v4l2_fract){1, 30};
        return 0;
    case VIDIOC_REQBUFS:
        ((struct v4l2_requestbuffers *)argument)->count = BUFFERS;
        return 0;
    case VIDIOC_QUERYBUF:
        buffer->length = BYTES;
        buffer->m.offset = buffer->index * BYTES;
        return 0;
    case VIDIOC_DQBUF:
        return dequeue(device, buffer);
    default:
        return 0;
    }
}
