"""Where the DomainBed data sets are published, and where each address and checksum comes from."""

from tailmean._dataset.known import OFFICE_HOME, PACS, VLCS
from tailmean._download.fetch import RemoteFile

# Addresses, lengths and SHA-256 from TensorFlow Datasets (github.com/tensorflow/datasets,
# tensorflow_datasets/image_classification/domainnet/checksums.tsv). DomainBed uses the same six.
_BU = "http://csr.bu.edu/ftp/visda/2019/multi-source"
_IMAGES = """\
groundtruth/clipart 1270909081 f8f248a3e8bbc9868c523ae24e6601b4c2ad102afc60c0efeb4f3255df22354d
infograph 4338659804 891e14f476317e97b6f06d6498c11d0a5b8d0c8b57210765ed9beb072da611fa
groundtruth/painting 3679366174 fa47e6d405503ea0286cabd767f176bd30e988b63ddd7b9db16cf030c9770015
quickdraw 459920701 9f37df2a8c3733703dbb35ad9964202a65f675ca30137756457537536b485d84
real 6062039589 d7fe010b430c5b510f85d657d38c4a1924822695fabea4fef57bd00dba251d63
sketch 2633992926 23a7dbae7016b343e934399beaa8a68728fb5e570ebe2c71df9b75cf91c499fc
"""
_LISTS = """\
clipart_test 628917 62c8e36aaba1c41ad9e249099739707220a44c08f167b37ef420f34a31628a6b
clipart_train 1443819 affdadf5f95a7583e6b98030a3d35007e2613ee4dd942393c5a705ec2b429312
infograph_test 728028 413cfa54ac92e7e6b242f4f09fbd9c8ace85c4deaf3cb6c81ff6b68264460136
infograph_train 1683098 36b44cbd41a2915e0dc73b4f4be8862a6f3c220f93c8d63fb2439beeae3aefda
painting_test 971888 11472b13b5188e09f06918b12eebb660588c97a20e43e268d9b02e3e37eb8f97
painting_train 2241901 f1da38d50a702fddf1329f85bc607d7a2abcae7e6aec75e1fd49cc1bd340d47b
quickdraw_test 2213400 2a00a60650a453c65c356da748fec54084a197272137c440e7d52d08947357bf
quickdraw_train 5164600 3a5edd3bc215772010eebc87f158707703dd7e48091d13b816af81326a9d1c0f
real_test 1911327 2b3f75bcde309aeb5931292084b2162e936b5f189e3bb1ad716f0f74c460864c
real_train 4440944 19d483256d24aef19e581b65eda8333fd918aef3eb733fe499ff384120e3a289
sketch_test 850581 3fb48fca18c507c4321f007c3f62b308ec232ff6928cbfe2af64e76ec366e840
sketch_train 1960222 72f4bc6afa5702a1ccba800d0053c1427de87439dfaf246dbc9a2e71abfec54f
"""
DOMAIN_NET_IMAGES, DOMAIN_NET_LISTS = (
    [
        RemoteFile(url % name, int(size), sha)
        for name, size, sha in map(str.split, text.splitlines())
    ]
    for url, text in ((f"{_BU}/%s.zip", _IMAGES), (f"{_BU}/domainnet/txt/%s.txt", _LISTS))
)

# Addresses from DomainBed's domainbed/scripts/download.py, as revised after LILA's move to Google
# Cloud. We know of no checksum from LILA. The lengths are those that two unrelated public download
# scripts both record.
_LILA = "https://storage.googleapis.com/public-datasets-lila/caltechcameratraps"
TERRA_IMAGES = RemoteFile(f"{_LILA}/eccv_18_all_images_sm.tar.gz", 6_492_615_601)
TERRA_ANNOTATIONS = RemoteFile(f"{_LILA}/eccv_18_annotations.tar.gz", 2_997_071)

# From the same script: the data set, its page, its archive on Google Drive, the folder in that
# archive, and DomainBed's name for it. Drive rations downloads and answers a program with a
# confirmation page, so these are left to a browser.
DRIVE = "https://drive.google.com/uc?id="
_QMUL = "http://www.eecs.qmul.ac.uk/~dl307/project_iccv2017"
BY_HAND = {
    "pacs": (PACS, _QMUL, "1JFr8f805nMUelQWWmfnJR3y4_SYoN5Pd", "kfold", "PACS"),
    "vlcs": (VLCS, _QMUL, "1skwblH1_okBwxWxmRsp9_qi15hyPpxg8", "VLCS", "VLCS"),
    "officehome": (
        OFFICE_HOME,
        "http://hemanthdv.org/OfficeHome-Dataset/",
        "1uY0pj7oFsjMxRwaD3Sxy0jgel0fsYXLC",
        "OfficeHomeDataset_10072016",
        "office_home",
    ),
}
